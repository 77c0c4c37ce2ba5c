//! Inspects a template without rendering it: for errors, and for the functions that it calls.

use super::error::{TemplateError, TemplateErrorKind};
use super::{functions, parse};

/// The names of Go's functions, then of consul-template's, except those with one of the
/// `FUNCTION_PREFIXES`.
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

/// Finds the first error that would stop a template on both Nomad and the embedded agent.
pub fn check(text: &str, delimiters: (&str, &str)) -> Result<(), TemplateError> {
    let is_function = |name: &str| {
        FUNCTION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || FUNCTIONS.split(' ').any(|it| it == name)
    };
    match parse::parse(text, delimiters)?.calls.into_iter().find(|(name, _)| !is_function(name)) {
        Some((name, line)) => {
            Err(TemplateError { line, kind: TemplateErrorKind::UnknownFunction(name.into()) })
        }
        None => Ok(()),
    }
}

/// Returns the functions that a template calls and `render` does not support, each with its line.
pub fn unsupported_functions<'a>(text: &'a str, delimiters: (&str, &str)) -> Vec<(&'a str, usize)> {
    let calls = parse::parse(text, delimiters).map(|it| it.calls).unwrap_or_default();
    calls.into_iter().filter(|(name, _)| !functions::is_supported(name)).collect()
}

pub fn reads_consul(text: &str, delimiters: (&str, &str)) -> bool {
    parse::parse(text, delimiters)
        .is_ok_and(|it| it.calls.iter().any(|(name, _)| functions::is_consul_function(name)))
}

pub fn reads_consul_keys(text: &str, delimiters: (&str, &str)) -> bool {
    let keys = ["key", "keyOrDefault", "ls", "safeLs", "tree", "safeTree"];
    parse::parse(text, delimiters)
        .is_ok_and(|it| it.calls.iter().any(|(name, _)| keys.contains(name)))
}

/// Whether a value that it reads may come out in another form, such as decoded or split.
pub fn transforms_values(text: &str, delimiters: (&str, &str)) -> bool {
    let plain = "and or not eq ne lt le gt ge len index print printf println env envOrDefault mustEnv key \
        keyExists keyOrDefault ls safeLs tree safeTree nomadVar nomadVarExists nomadVarList nomadVarListSafe \
        nomadService nomadServices service services node nodes datacenters byTag byMeta byKey timestamp \
        sockaddr toJSON toJSONPretty toUnescapedJSON parseJSON parseInt parseBool trimSpace indent join in \
        contains loop add subtract multiply divide modulo sprig_default sprig_quote sprig_squote \
        sprig_indent sprig_nindent sprig_trim";
    let is_plain = |name: &str| plain.split(' ').any(|it| it == name);
    !parse::parse(text, delimiters).is_ok_and(|it| it.calls.iter().all(|(name, _)| is_plain(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> Option<(usize, String)> {
        check(text, ("{{", "}}")).err().map(|error| (error.line, error.kind.to_string()))
    }

    #[test]
    fn a_variable_lasts_until_its_end() {
        assert_eq!(
            error("{{ range $i, $s := services }}{{ $i }}{{ $s.Name }}{{ $ }}{{ end }}"),
            None
        );
        let after_end = error("{{ with $v := key `a` }}{{ end }}\n{{ $v }}");
        assert_eq!(after_end, Some((2, "undefined variable `$v`".into())));
    }

    #[test]
    fn every_block_needs_its_end_and_no_more() {
        let kind = |text| check(text, ("[[", "]]")).err().map(|error| error.kind);
        assert_eq!(kind("[[ if 1 ]]a[[ else if 2 ]]b[[ end -]] "), None);
        for text in
            ["[[ if 1 ]]", "[[ with 1 ]][[ else ]][[ range . ]][[ end ]]", "[[ define `a` ]]"]
        {
            assert_eq!(kind(text), Some(TemplateErrorKind::Unclosed), "{text}");
        }
        assert_eq!(kind("[[ if 1 ]][[ end ]][[ end ]]"), Some(TemplateErrorKind::UnexpectedEnd));
    }

    #[test]
    fn functions_are_looked_for_at_any_depth() {
        assert_eq!(error("{{ sprig_list (scratch.Get `a`).B | toJSON }}"), None);
        let nested = error("{{ define `x` }}\n\n{{ if (not (nope 1).A) }}{{ end }}{{ end }}");
        assert_eq!(nested, Some((3, "unknown function `nope`".into())));
    }
}
