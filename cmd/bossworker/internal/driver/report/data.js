// The run's data, and the helpers that the other parts of the page share.
"use strict";

/**
 * @typedef {object} Run
 * @property {string} title
 * @property {string} noun
 * @property {number} start in milliseconds since 1970; all other times count from it
 * @property {number} elapsed
 * @property {string} stopped
 * @property {?string[]} steps
 * @property {?Record<string, number>} omitted
 * @property {{period: number, peaks: ?number[]}} memory the most bytes in use in each period
 */
/** @typedef {[status: string, slot: number, start: number, duration: number]} AttemptRecord */
/** @typedef {[number, string, string, string, string, number, AttemptRecord[], [string, string][], number, number]} JobRecord */
/**
 * @typedef {object} Attempt
 * @property {Job} job
 * @property {string} status
 * @property {number} slot
 * @property {number} start
 * @property {number} duration
 * @property {number} lane its row in the timeline, from 0
 */
/**
 * @typedef {object} Job
 * @property {number} seq
 * @property {string} input
 * @property {string} status
 * @property {string} error
 * @property {string} detail
 * @property {number} attemptCount
 * @property {Attempt[]} attempts oldest first
 * @property {number} duration of all its attempts
 * @property {[status: string, note: string][]} steps
 * @property {number} cpu of its last attempt, or 0 if that was not measured
 * @property {number} peakMemory likewise, in bytes
 * @property {string} [searched] the text that the filter looks at
 * @property {string | number} [sortKey]
 */

/** @param {string} id */
const $ = id => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {[Run, ...JobRecord[]]} */
const [run, ...records] = JSON.parse($("data").textContent ?? "");
$("data").remove();

const jobs = records.map(([seq, input, status, error, detail, attemptCount, attempts, steps, cpu, peakMemory]) => {
  /** @type {Job} */
  const job = { seq, input, status, error, detail, attemptCount, attempts: [], duration: 0, steps, cpu, peakMemory };
  for (const [status, slot, start, duration] of attempts) {
    job.attempts.push({ job, status, slot, start, duration, lane: Math.max(0, slot - 1) });
    job.duration += duration;
  }
  return job;
});
records.length = 0;

// In the table's first order: failures, then jobs that were stopped, then the rest.
const statuses = ["crashed", "failed", "timeout", "cancelled", "skipped", "ok"];

/** @param {number} n */
const number = n => n.toLocaleString("en");

/** @param {number} ms */
function time(ms) {
  if (ms < 999.5) return `${+ms.toPrecision(3)} ms`;
  if (ms < 59950) return `${+(ms / 1000).toPrecision(3)} s`;
  const s = Math.round(ms / 1000);
  return s < 3600 ? `${Math.floor(s / 60)} min ${s % 60} s` : `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log(Math.max(1, bytes)) / Math.log(1024)));
  const amount = bytes / 1024 ** power;
  return `${amount < 100 ? +amount.toPrecision(3) : Math.round(amount)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * Adds an element. Text from a job enters the page only as text nodes, never as markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {HTMLElement} parent
 * @param {Tag} tag
 */
function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

/** @param {Attempt} attempt */
const describeAttempt = attempt =>
  `${attempt.status} after ${time(attempt.duration)}, started at ${time(attempt.start)} in slot ${attempt.slot}`;
