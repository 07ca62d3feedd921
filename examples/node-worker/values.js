// MessagePack, set up so that no value changes on its way through JavaScript.

import * as msgpack from "@msgpack/msgpack";

// Go sends a time in a zone of its own as this extension. It begins with the seconds
// (8 bytes) and the nanoseconds (4).
const zonedTime = 1;

/**
 * The exact time of each decoded Date, which itself holds only milliseconds.
 * @type {WeakMap<Date, {sec: number, nsec: number, milliseconds: number}>}
 */
const exactTimes = new WeakMap();

/** @param {{sec: number, nsec: number}} time */
function toDate({ sec, nsec }) {
  const date = new Date(sec * 1000 + Math.floor(nsec / 1e6));
  exactTimes.set(date, { sec, nsec, milliseconds: date.getTime() });
  return date;
}

const extensionCodec = new msgpack.ExtensionCodec();
extensionCodec.register({
  type: msgpack.EXT_TIMESTAMP,
  encode: (value) => {
    if (!(value instanceof Date)) return null;
    const exact = exactTimes.get(value);
    const unchanged = exact !== undefined && exact.milliseconds === value.getTime();
    return msgpack.encodeTimeSpecToTimestamp(unchanged ? exact : msgpack.encodeDateToTimeSpec(value));
  },
  decode: (data) => toDate(msgpack.decodeTimestampToTimeSpec(data)),
});
extensionCodec.register({
  type: zonedTime,
  encode: () => null,
  decode: (data) => {
    const view = new DataView(data.buffer, data.byteOffset, data.byteLength);
    return toDate({ sec: Number(view.getBigInt64(0)), nsec: view.getUint32(8) });
  },
});

// With useBigInt64 every 64-bit integer is a BigInt, and only a BigInt is written as one.
const options = { extensionCodec, useBigInt64: true };

/**
 * Returns a copy of value in which convert has replaced all but arrays and plain objects.
 * @param {unknown} value
 * @param {(leaf: unknown) => unknown} convert
 * @returns {unknown}
 */
function mapLeaves(value, convert) {
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, convert));
  if (value instanceof Object && Object.getPrototypeOf(value) === Object.prototype) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapLeaves(item, convert)]));
  }
  return convert(value);
}

/**
 * An integer arrives as a number if that is exact, and otherwise as a BigInt.
 * @param {Uint8Array} bytes
 */
export function decode(bytes) {
  return mapLeaves(msgpack.decode(bytes, options), (leaf) =>
    typeof leaf === "bigint" && Number.isSafeInteger(Number(leaf)) ? Number(leaf) : leaf,
  );
}

/** @param {unknown} value */
export function encode(value) {
  const exact = mapLeaves(value, (leaf) => {
    if (typeof leaf === "bigint" && (leaf < -(2n ** 63n) || leaf >= 2n ** 64n)) {
      throw new RangeError(`${leaf} does not fit 64 bits`);
    }
    return typeof leaf === "number" && Number.isSafeInteger(leaf) && Math.abs(leaf) >= 2 ** 31 ? BigInt(leaf) : leaf;
  });
  return msgpack.encode(exact, options);
}
