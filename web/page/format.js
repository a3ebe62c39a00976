// Numbers for people. What is not known is a dash.

const orDash = (format) => (value) => (value == null ? "–" : format(value));

export const count = orDash((value) => Math.round(value).toLocaleString("en"));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = orDash((value) => `${(100 * value).toFixed(2)}%`);
export const decimal = orDash((value) => {
  const size = Math.abs(value);
  const plain = size === 0 || (size >= 1e-3 && size < 1e6);
  return plain ? String(+value.toPrecision(4)) : (+value.toPrecision(3)).toExponential();
});
export const shortDuration = (seconds) =>
  seconds >= 1 ? `${seconds.toFixed(1)} s` : `${(1e3 * seconds).toFixed(seconds < 1e-3 ? 2 : 1)} ms`;
export const duration = orDash((seconds) => {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours > 0) return `${hours} h ${minutes} min`;
  return `${minutes > 0 ? `${minutes} min ` : ""}${Math.floor(seconds % 60)} s`;
});

export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${+(value / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// The end of a long key says more than its start.
export const truncateStart = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

const dates = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const times = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
export const date = (seconds) => dates.format(1e3 * seconds);
export const time = (seconds) => times.format(1e3 * seconds);

const collator = new Intl.Collator([], { numeric: true });
export const isNumber = (text) => text !== "" && text !== null && Number.isFinite(+text);

// Numbers by value, even if they are written as text, and before other text.
export function compare(a, b) {
  if (isNumber(a) && isNumber(b)) return a - b;
  return isNumber(b) - isNumber(a) || collator.compare(a, b);
}
