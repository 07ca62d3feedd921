// tsc knows Node's globals, and reports undefined names itself.
module.exports = [require("@eslint/js").configs.recommended, { rules: { "no-undef": "off" } }];
