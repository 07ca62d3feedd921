// Requests each URL of a JSON array on stdin as node's URL reads it, follows
// redirects, and prints where each ended, or "" if it was invalid. Every request
// goes to the port on 127.0.0.1 that the argument names, as to a proxy unless it
// is for that address.
import { readFileSync } from "node:fs";
import http from "node:http";
import { unescape } from "node:querystring";

const agent = new http.Agent({ keepAlive: true });

/**
 * @param {URL} url
 * @returns {Promise<string | undefined>} the Location header
 */
function get(url) {
  url.hash = "";
  const target = url.href.slice(url.href.indexOf("/", "http://".length)); // url.search would drop a bare "?"
  const options = {
    agent, host: "127.0.0.1", port: process.argv[2], headers: { host: url.host },
    path: url.hostname === "127.0.0.1" ? target : url.origin + target,
    auth: url.username || url.password ? `${unescape(url.username)}:${unescape(url.password)}` : undefined,
  };
  return new Promise((resolve, reject) => {
    http.get(options, response => response.resume().on("end", () => resolve(response.headers.location))).on("error", reject);
  });
}

/**
 * @param {string} text
 * @param {URL} [base]
 * @returns {Promise<string>}
 */
async function follow(text, base) {
  let url;
  try {
    url = new URL(text, base);
  } catch {
    return "";
  }
  const location = await get(url);
  // Node reads a header as Latin-1, and browsers read this one as UTF-8.
  return location === undefined ? url.href : follow(Buffer.from(location, "latin1").toString(), url);
}

const ends = [];
for (const text of JSON.parse(readFileSync(0, "utf8"))) ends.push(await follow(text));
console.log(JSON.stringify(ends));
agent.destroy();
