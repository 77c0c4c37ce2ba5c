//! Finding the faults that stop a template before it renders anything.

use super::error::{Fault, Problem};
use super::{functions, parse};

/// Go's own, then consul-template's, apart from those with one of `FUNCTION_PREFIXES`.
pub const FUNCTIONS: &str = "and call eq ge gt html index js le len lt ne not or print printf \
    println slice urlquery \
    add base64Decode base64Encode base64URLDecode base64URLEncode byKey byMeta byTag caLeaf \
    caRoots connect contains containsAll containsAny containsNone containsNotAll datacenters \
    divide env envOrDefault executeTemplate explode explodeMap exportedServices file \
    hmacSHA256Hex importedServices in indent join key keyExists keyOrDefault loop ls maximum \
    md5sum mergeMap mergeMapWithOverride minimum modulo multiply mustEnv node nodes nomadService \
    nomadServices nomadVar nomadVarExists nomadVarList nomadVarListSafe parseBool parseFloat \
    parseInt parseJSON parseUint parseYAML partitions peerings pkiCert plugin regexMatch \
    regexReplaceAll replaceAll safeLs safeTree scratch secret secrets service services sha256Hex \
    sockaddr split splitToMap subtract timestamp toJSON toJSONPretty toLower toTOML toTitle \
    toUnescapedJSON toUnescapedJSONPretty toUpper toYAML tree trim trimPrefix trimSpace \
    trimSuffix writeToFile";
const FUNCTION_PREFIXES: [&str; 2] = ["sprig_", "spew_"];

/// The first fault in a template, on any target.
pub fn check(text: &str, delimiters: (&str, &str)) -> Result<(), Fault> {
    let is_function = |name: &str| {
        FUNCTION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || FUNCTIONS.split(' ').any(|it| it == name)
    };
    match parse::parse(text, delimiters)?.calls.into_iter().find(|(name, _)| !is_function(name)) {
        Some((name, line)) => Err(Fault { line, problem: Problem::UnknownFunction(name.into()) }),
        None => Ok(()),
    }
}

/// The functions that a template calls and `render` lacks, each with its line.
pub fn functions_not_offered<'a>(text: &'a str, delimiters: (&str, &str)) -> Vec<(&'a str, usize)> {
    let calls = parse::parse(text, delimiters).map(|it| it.calls).unwrap_or_default();
    calls.into_iter().filter(|(name, _)| !functions::is_offered(name)).collect()
}

pub fn reads_consul(text: &str, delimiters: (&str, &str)) -> bool {
    parse::parse(text, delimiters)
        .is_ok_and(|it| it.calls.iter().any(|(name, _)| functions::is_consuls(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(text: &str) -> Option<(usize, String)> {
        check(text, ("{{", "}}")).err().map(|fault| (fault.line, fault.problem.to_string()))
    }

    #[test]
    fn a_variable_lasts_until_its_end() {
        assert_eq!(
            fault("{{ range $i, $s := services }}{{ $i }}{{ $s.Name }}{{ $ }}{{ end }}"),
            None
        );
        let after_end = fault("{{ with $v := key `a` }}{{ end }}\n{{ $v }}");
        assert_eq!(after_end, Some((2, "undefined variable `$v`".into())));
    }

    #[test]
    fn every_block_needs_its_end_and_no_more() {
        let problem = |text| check(text, ("[[", "]]")).err().map(|fault| fault.problem);
        assert_eq!(problem("[[ if 1 ]]a[[ else if 2 ]]b[[ end -]] "), None);
        for text in
            ["[[ if 1 ]]", "[[ with 1 ]][[ else ]][[ range . ]][[ end ]]", "[[ define `a` ]]"]
        {
            assert_eq!(problem(text), Some(Problem::Unclosed), "{text}");
        }
        assert_eq!(problem("[[ if 1 ]][[ end ]][[ end ]]"), Some(Problem::SpareEnd));
    }

    #[test]
    fn functions_are_looked_for_at_any_depth() {
        assert_eq!(fault("{{ sprig_list (scratch.Get `a`).B | toJSON }}"), None);
        let nested = fault("{{ define `x` }}\n\n{{ if (not (nope 1).A) }}{{ end }}{{ end }}");
        assert_eq!(nested, Some((3, "unknown function `nope`".into())));
    }
}
