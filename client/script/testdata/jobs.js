exports.same = (value) => value;

exports.act = async (what) => {
  if (what === "print") {
    console.log("out");
    console.error("err");
  }
  if (what === "raise") throw new Error("no good");
  if (what === "segfault") process.kill(process.pid, "SIGSEGV");
  if (what === "hang") {
    console.log("hanging");
    await new Promise(() => {});
  }
  const odd = { nothing: undefined, text: "seven", infinity: Infinity };
  return what in odd ? odd[what] : process.pid;
};
