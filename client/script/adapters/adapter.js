// Serves one function of a JavaScript file to bossworker: adapter FILE FUNCTION.
//
// Requests come on descriptor 3 and replies go to 4, as frames: a kind, a size in
// four bytes, and the data.
"use strict";

// Under -e, top-level names would be globals that the user's file could see.
(() => {
  const fs = require("node:fs");
  const net = require("node:net");
  const path = require("node:path");
  const url = require("node:url");
  const { inspect } = require("node:util");

  const REQUESTS = 3, REPLIES = 4, HEADER = 5;
  // How long timers and sockets may keep the process alive after its last request.
  const LINGER_MS = 2000;
  // Marks an integer that a double cannot hold, on its way through JSON.
  const BIG = "\u0000bigint:";

  /** @typedef {[kind: string, data: Buffer]} Frame */

  /** @param {Frame} frame */
  function send([kind, data]) {
    const frame = Buffer.concat([Buffer.from(kind.padEnd(HEADER)), data]);
    frame.writeUInt32BE(data.length, 1);
    for (let sent = 0; sent < frame.length; ) {
      sent += fs.writeSync(REPLIES, frame, sent);
    }
  }

  /**
   * As in Python, a byte that is not UTF-8 becomes a lone surrogate, and encode turns it back.
   * @param {Buffer} data
   */
  function decode(data) {
    const text = data.toString();
    if (!text.includes("\ufffd")) {
      return text;
    }
    const sequence = /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[\x80-\xff]/g;
    return data.toString("latin1").replace(sequence, (match) => {
      const bytes = Buffer.from(match, "latin1");
      const character = bytes.toString();
      return Buffer.from(character).equals(bytes) ? character : String.fromCharCode(...Array.from(bytes, (byte) => 0xdc00 + byte));
    });
  }

  /** @param {string} text */
  function encode(text) {
    const parts = text.split(/([\udc80-\udcff])/u);
    return Buffer.concat(parts.map((part, i) => (i % 2 ? Buffer.of(part.charCodeAt(0) - 0xdc00) : Buffer.from(part))));
  }

  /**
   * @param {string} text
   * @returns {unknown}
   */
  function parse(text) {
    if (!/\d{16}/.test(text)) {
      return JSON.parse(text);
    }
    const marked = text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|[-\d][-+.\deE]*/g, (token) =>
      /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? JSON.stringify(BIG + token) : token,
    );
    return JSON.parse(marked, (_, value) => (typeof value === "string" && value.startsWith(BIG) ? BigInt(value.slice(BIG.length)) : value));
  }

  /**
   * Keeps what JSON.stringify would silently drop or change.
   * @param {string} _
   * @param {unknown} value
   */
  function exact(_, value) {
    if (typeof value === "number" && !Number.isFinite(value)) {
      throw new TypeError(`the result holds ${value}, which JSON cannot`);
    }
    if (typeof value === "bigint") {
      return BIG + value;
    }
    if (value instanceof Map) {
      return Object.fromEntries(value);
    }
    return value instanceof Set ? [...value] : value;
  }

  /**
   * @param {unknown} result
   * @returns {Frame}
   */
  function reply(result) {
    if (typeof result === "string") {
      return ["t", encode(result)];
    }
    if (result instanceof Uint8Array) {
      return ["t", Buffer.from(result)];
    }
    const json = JSON.stringify(result, exact) ?? "null";
    return ["j", Buffer.from(json.replace(/"\\u0000bigint:(-?\d+)"/g, "$1"))];
  }

  /**
   * @param {unknown} error
   * @returns {Frame}
   */
  function raised(error) {
    const message = error instanceof Error ? `${error.name}: ${error.message}` : inspect(error);
    const ours = /^\s+at .*(\[eval\]|node:internal).*\n/gm;
    return ["e", Buffer.from(`${message.replaceAll("\0", " ")}\0${`${inspect(error)}\n`.replace(ours, "")}`)];
  }

  /**
   * @param {string} file
   * @param {string} name
   * @returns {Promise<(argument: unknown) => unknown>}
   */
  async function load(file, name) {
    // A file that compares itself with argv[1] must not take itself for the main one.
    process.argv.splice(1, 2, "bossworker");
    const loaded = await import(url.pathToFileURL(path.resolve(file)).href);
    const { default: main } = loaded;
    const found = loaded[name] ?? main?.[name] ?? (main?.name === name ? main : undefined);
    if (typeof found !== "function") {
      throw new Error(`the file exports no function ${name}; add: module.exports = { ${name} }`);
    }
    return found.bind(main);
  }

  /** Yields the requests. The event loop runs while it waits for one. */
  async function* requests() {
    /** @type {Buffer[]} */
    let chunks = [];
    let have = 0, need = HEADER;
    for await (const chunk of new net.Socket({ fd: REQUESTS, readable: true, writable: false })) {
      chunks.push(chunk);
      have += chunk.length;
      if (have < need) {
        continue;
      }
      const frame = Buffer.concat(chunks);
      chunks = [frame];
      need = HEADER + frame.readUInt32BE(1);
      if (have >= need) { // no request comes before the last has been answered
        chunks = [];
        have = 0;
        need = HEADER;
        yield { kind: frame.toString("latin1", 0, 1), data: frame.subarray(HEADER) };
      }
    }
  }

  /** Waits until what a job printed has left this process. */
  async function flush() {
    for (const stream of [process.stdout, process.stderr]) {
      if (stream.writableLength > 0) {
        await new Promise((resolve) => stream.write("", resolve));
      }
    }
  }

  async function main() {
    let serve;
    try {
      serve = await load(process.argv[1], process.argv[2]);
    } catch (error) {
      send(raised(error));
      return;
    }
    send(["r", Buffer.alloc(0)]);
    for await (const { kind, data } of requests()) {
      let frame;
      try {
        const argument = kind === "b" ? data : decode(data);
        frame = reply(await serve(kind === "j" ? parse(String(argument)) : argument));
      } catch (error) {
        frame = raised(error);
      }
      await flush();
      send(frame);
    }
    setTimeout(() => process.exit(), LINGER_MS).unref();
  }

  main();
})();
