// From a file to the box, and from the box to texts.

const MAX_CHARS = 2_000_000;
const TOO_LONG = `The page takes ${MAX_CHARS.toLocaleString("en")} characters at a time. Review a part, or use he2eel link.`;

export async function readFile(file) {
  if (file.size > 4 * MAX_CHARS) throw new Error(TOO_LONG);
  if (/\.([ct]sv|xlsx?|parquet|json|pdf|docx?|html?|gz|zip)$/i.test(file.name)) {
    throw new Error(`The page reads plain text and JSONL. Paste the texts of ${file.name} into the box.`);
  }
  try {
    const box = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
    return { box, isJsonl: /\.(jsonl|ndjson)$/i.test(file.name) };
  } catch {
    throw new Error(`${file.name} is not UTF-8 text. Save it as that.`);
  }
}

// The distinct texts that are not blank.
export function textsOf({ box, form }) {
  if (box.length > MAX_CHARS) throw new Error(TOO_LONG);
  const parts = form === "text" ? [box] : box.split("\n");
  const texts = form === "jsonl" ? parts.map(textOfRecord) : parts;
  return [...new Set(texts.filter((text) => text.trim()))];
}

function textOfRecord(line, index) {
  try {
    const { text } = line.trim() ? JSON.parse(line) : { text: "" };
    if (typeof text === "string") return text;
  } catch {
    // As for a record with no text.
  }
  throw new Error(`Line ${index + 1} is not a JSON object with a "text".`);
}
