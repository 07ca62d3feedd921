// A worker in JavaScript. docs/worker-protocol.md explains each step.
//
//   npm install --prefix examples/node-worker
//   bossworker serve --worker 'node examples/node-worker/worker.js'
//   echo '{"name": "Ada"}' | bossworker submit --task greet --wait

import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";
import { decode, encode } from "./values.js";

/**
 * Each task gets its input, and a signal that says when to stop.
 * @type {Record<string, (input: any, signal: AbortSignal) => unknown>}
 */
const tasks = {
  greet: ({ name }) => {
    if (!name) throw new Error("greet whom?");
    return { greeting: `Hello, ${name}!` };
  },
  echo: (value) => value,
  sleep: (seconds, signal) => sleep(seconds * 1000, seconds, { signal }),
  // These two show that a crash or a hang costs only its own job.
  crash: (status) => process.exit(status),
  spin: () => {
    for (;;);
  },
};

/** @param {grpc.ServerDuplexStream<any, any>} stream of the messages in worker.proto */
function work(stream) {
  /** @type {Map<string, AbortController>} by the job's number */
  const running = new Map();

  /**
   * @param {{number: string, task: string}} assignment
   * @param {Uint8Array} input
   */
  async function run({ number, task }, input) {
    const controller = new AbortController();
    running.set(number, controller);
    try {
      const output = await tasks[task](decode(input), controller.signal);
      stream.write({ reports: [{ number }], payloads: [encode(output)] });
    } catch (thrown) {
      const { message, stack } = thrown instanceof Error ? thrown : { message: String(thrown), stack: "" };
      const failure = { message: Buffer.from(message), report: Buffer.from(stack ?? "") };
      stream.write({ reports: [{ number, failure }], payloads: [Buffer.alloc(0)] });
    } finally {
      running.delete(number);
    }
  }

  stream.on("data", (request) => {
    if (request.setup) stream.write({ hello: { version: 1, tasks: Object.keys(tasks) } });
    for (const job of request.assignments) run(job, request.payloads[job.payload]);
    for (const number of request.interrupts) running.get(number)?.abort();
  });
  // Without its boss a worker is of no use.
  stream.on("cancelled", () => process.exit(0));
}

// A service manager signals every process, and it is the boss that says when to stop.
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, () => {});

const definition = protoLoader.loadSync("bossworker/v1/worker.proto", {
  includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
  longs: String,
  defaults: true,
});
const server = new grpc.Server({ "grpc.max_receive_message_length": -1 });
server.addService(/** @type {grpc.ServiceDefinition} */ (definition["bossworker.v1.WorkerService"]), { work });

const socket = `${process.env.PLUGIN_UNIX_SOCKET_DIR}/worker`;
server.bindAsync(`unix:${socket}`, grpc.ServerCredentials.createInsecure(), (error) => {
  if (error) throw error;
  console.log(`1|1|unix|${socket}|grpc`);
});
