// The chart of memory has the timeline's time axis.

const memoryCanvas = /** @type {HTMLCanvasElement} */ ($("memory"));
const memoryPeaks = run.memory.peaks ?? [];
const mostMemory = Math.max(0, ...memoryPeaks);

function drawMemory() {
  if (!mostMemory) return;
  const height = 70;
  const { pen, width, useColour } = prepareCanvas(memoryCanvas, height);
  useColour("memory");
  let bytes = 0;
  memoryPeaks.forEach((peak, i) => {
    bytes = peak || bytes; // a period without a sample is like the one before
    const left = Math.round(xOf(i * run.memory.period, width));
    const right = Math.round(xOf(Math.min((i + 1) * run.memory.period, run.elapsed), width));
    pen.fillRect(left, height, Math.max(1, right - left), -height * bytes / mostMemory);
  });
}

function setUpMemory() {
  $("memory-chart").hidden = !mostMemory;
  $("memory-peak").textContent = `of all jobs and workers together, sampled; at most ${size(mostMemory)}`;
}
