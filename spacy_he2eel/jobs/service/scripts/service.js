// The calls to the service.

const TEXTS_AT_ONCE = 50;

async function call(path, body, signal) {
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { ...post, signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("The service did not answer. Is it still running?");
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({ detail: `The service failed (${response.status}).` }));
  throw new Error(refusal.detail);
}

export async function link(texts, signal, onProgress) {
  const results = [];
  while (results.length < texts.length) {
    onProgress(results.length);
    const some = texts.slice(results.length, results.length + TEXTS_AT_ONCE);
    results.push(...(await call("link", { texts: some, explain: true }, signal)).results);
  }
  return results;
}

export const why = (text, start, end) => call("why", { text, start, end });

export const search = async (prefix, signal) =>
  (await call(`reconcile/suggest?${new URLSearchParams({ prefix })}`, null, signal)).result;
