${name} ${n} ${half} ${on} ${n * half} ${ map.x } ${map["y"]} ${deep.0.k} $HOME 100% \n "quoted"
%{ for it in list }${it},%{ endfor }
%{ for key, value in map ~}
  ${key} = ${value}
%{ endfor ~}
%{ for it in empty ~}
never
%{ endfor ~}
left   ${~ name ~}   right
%{ if on }yes%{ else }no%{ endif } %{ if none != null }${none}%{ endif }
   %{~ if n > 2 ~}
   stripped
   %{~ endif ~}

%{ for it in deep ~}
%{ for i, v in it.v ~}
${it.k}${i}=${v}
%{ endfor ~}
%{ endfor ~}
${"inner ${name} %{ if on }text%{ endif }"}
${jsonencode(alltrue([on, "true"]))}
${jsonencode(anytrue(empty))}
${jsonencode(base64sha256(name))}
${jsonencode(base64sha512(name))}
${jsonencode(coalesce("", none, name))}
${jsonencode(endswith(name, "b"))}
${jsonencode(startswith(name, "x"))}
${jsonencode(strcontains(name, "é"))}
${jsonencode(index(list, "a"))}
${jsonencode(length(name))}
${jsonencode(length(map))}
${jsonencode(lookup(map, "x"))}
${jsonencode(lookup(map, "z", "no"))}
${jsonencode(lookup(map, "z", null))}
${jsonencode(matchkeys(["i", "j"], ["p", "q"], ["q"]))}
${jsonencode(one(empty))}
${jsonencode(one([n]))}
${jsonencode(regex("(\\d+)-(\\w+)", "12-ab"))}
${jsonencode(regex("(?P<k>\\d)", "a1"))}
${jsonencode(regexall("[ab]", "abc"))}
${jsonencode(replace("a.b", ".", "-"))}
${jsonencode(replace("a12", "/(\\d)/", "<$1>"))}
${jsonencode(reverse(list))}
${jsonencode(setsubtract(list, ["a"]))}
${jsonencode(sum([1, half, "2"]))}
${jsonencode(timecmp("2020-01-01T00:00:00Z", "2020-01-01T01:00:00+02:00"))}
${jsonencode(tobool("true"))}
${jsonencode(tolist([1, "a"]))}
${jsonencode(tomap(map))}
${jsonencode(tonumber("1.50"))}
${jsonencode(toset(list))}
${jsonencode(tostring(n))}
${jsonencode(transpose({ a = ["1", "2"], b = ["2"] }))}
${jsonencode(deep[*].k)}
${jsonencode([for i, it in list : "${i}${it}" if it != "a"])}
${jsonencode({ for it in list : it => n... })}
${jsonencode(try(map.z, "none"))}
${jsonencode(can(list[9]))}
${jsonencode(merge(map, { x = null }))}
${jsonencode(flatten(deep[*].v))}
${jsonencode(distinct(list))}
${jsonencode(sort(list))}
${jsonencode(keys(map))}
${jsonencode(values(map))}
${jsonencode(zipmap(["a"], [n]))}
${jsonencode(range(1, 6, 2))}
${jsonencode(slice(list, 1, 3))}
${jsonencode(element(list, 4))}
${jsonencode(concat(list, [n]))}
${jsonencode(compact(["a", ""]))}
${jsonencode(chunklist(list, 2))}
${jsonencode(contains(list, "a"))}
${jsonencode(setproduct(["a"], [1, 2]))}
${jsonencode(setunion(list, ["c"]))}
${jsonencode(format("%03d %-5s|%.2f %q %v", n, name, half, name, list))}
${jsonencode(formatlist("%s!", list))}
${jsonencode(formatdate("YYYY-MM-DD hh:mm", "2020-03-04T05:06:07Z"))}
${jsonencode(timeadd("2020-01-01T00:00:00Z", "90m"))}
${jsonencode(indent(2, "a\nb"))}
${jsonencode(title("ab cd"))}
${jsonencode(upper(name))}
${jsonencode(substr(name, 1, -1))}
${jsonencode(strrev(name))}
${jsonencode(trimspace(" a "))}
${jsonencode(trimprefix(name, "w"))}
${jsonencode(chomp("a\n"))}
${jsonencode(split(",", "a,,b"))}
${jsonencode(join("-", list))}
${jsonencode(urlencode("a b&é"))}
${jsonencode(base64encode(name))}
${jsonencode(base64decode("YQ=="))}
${jsonencode(md5(name))}
${jsonencode(sha256(name))}
${jsonencode(uuidv5("dns", name))}
${jsonencode(cidrsubnet("10.0.0.0/16", 8, n))}
${jsonencode(cidrhost("10.0.0.0/24", -2))}
${jsonencode(jsondecode("{\"a\": [1e3]}"))}
${jsonencode(yamlencode({ m = map, l = list, d = deep, e = none }))}
${jsonencode(yamldecode("a: [1, b]"))}
${jsonencode(csvdecode("a,b\n1,2"))}
${jsonencode(basename("/a/b.c"))}
${jsonencode(parseint("ff", 16))}
${jsonencode(ceil(half))}
${jsonencode(max(n, 7))}
${jsonencode(pow(2, 70))}
${jsonencode(n / 4)}
${jsonencode(n % 2)}
${jsonencode(on ? n : "x")}
${jsonencode("<&>")}
