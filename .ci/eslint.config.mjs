// The type checker finds unknown names, so `no-undef` is not among the rules.
const rules = [
  "eqeqeq",
  "no-constant-condition",
  "no-dupe-keys",
  "no-empty",
  "no-eval",
  "no-fallthrough",
  "no-implied-eval",
  "no-self-assign",
  "no-shadow",
  "no-unreachable",
  "no-unused-vars",
  "no-useless-escape",
  "no-var",
  "prefer-const",
];

export default [
  {
    rules: {
      ...Object.fromEntries(rules.map((name) => [name, "error"])),
      // What users have written must never be parsed as markup by the script.
      "no-restricted-properties": ["error", { property: "innerHTML" }, { property: "insertAdjacentHTML" }],
    },
  },
];
