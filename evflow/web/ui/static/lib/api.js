// Calling the server. What has been read is kept until something changes, so moving about a view asks nothing twice.

const kept = new Map();

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

const under =
  (prefix) =>
  (texts, ...values) =>
    prefix + String.raw(texts, ...values.map(encodeURIComponent));

export const rest = under("/api/v1/");
export const data = under("/ui/data/");

export function withQuery(path, query = {}) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return text.size ? `${path}?${text}` : path;
}

export function get(path, query) {
  const url = withQuery(path, query);
  if (!kept.has(url)) kept.set(url, call("GET", url));
  return kept.get(url);
}

export const forget = () => kept.clear();

export async function call(method, url, body, { signal, key } = {}) {
  const headers = { Accept: "application/json", "Content-Type": "application/json", "X-Evflow-Page": "1" };
  if (key) headers["Idempotency-Key"] = key;
  const response = await fetch(url, { method, headers, body: JSON.stringify(body), signal }).catch(() => {
    throw new Refusal(0, "The server cannot be reached.");
  });
  const reply = response.headers.get("Content-Type")?.includes("json") ? parse(await response.text()) : null;
  if (!response.ok) throw new Refusal(response.status, reply?.detail ?? `The server answered ${response.status}.`);
  return reply;
}

/** Unlike JSON.parse, it keeps all the digits of a large whole number. */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const isTooLong = (value, source) => /^-?\d+$/.test(source) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, found) => (isTooLong(value, found?.source) ? JSON.rawJSON(found.source) : value));
}
