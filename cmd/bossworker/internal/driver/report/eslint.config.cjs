// For scripts/check-page, which joins the page's scripts into one as report.go does.
const js = require("@eslint/js");

const browser = ["addEventListener", "devicePixelRatio", "document", "getComputedStyle", "history", "matchMedia", "ResizeObserver"];

module.exports = [
  js.configs.recommended,
  { languageOptions: { sourceType: "script", globals: Object.fromEntries(browser.map(name => [name, "readonly"])) } },
];
