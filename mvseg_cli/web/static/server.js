// Calls to the server. Edits go one after another, in the order that they were made.

// The server understood, and said no.
export class Refusal extends Error {}

export async function call(name, asked) {
  const body = JSON.stringify(asked);
  // With keepalive, which takes small requests only, an edit arrives even if the tab is closed at once.
  const response = await fetch(name, { method: "POST", body, keepalive: "action" in asked && body.length < 30000 });
  if (response.status === 400 || response.status === 409) throw new Refusal(await response.json());
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

let last = Promise.resolve();
export let waiting = 0;

export function inTurn(job) {
  waiting++;
  const result = last.then(job).finally(() => waiting--);
  last = result.catch(() => {});
  return result;
}

addEventListener("beforeunload", (event) => waiting && event.preventDefault());
