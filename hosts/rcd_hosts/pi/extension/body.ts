// A request body on its way to the daemon, and the daemon's edits on their way back.

import type { Edit } from "./wire.ts";

// The MessagePack library replaces lone surrogates and drops a leading byte-order mark, so these
// cross the wire as a noncharacter and four hex digits. The patterns work on JSON text.
const ESCAPE = "\ufdd0";
const FRAGILE = /\\\\|\\u(d[89a-f]..)|[\ufeff\ufdd0]/g;
const ESCAPED = /\ufdd0([0-9a-f]{4})/g;

/** Bedrock's pictures are bytes, which JSON would spell as a map with a key for each. */
function spell(this: Holder, key: string, value: unknown): unknown {
  const given = this[key];
  return given instanceof Uint8Array ? Buffer.from(given).toString("base64") : value;
}

/** Pi's payload as the provider would read it. Pi's own objects are never changed. */
export class Body {
  readonly forWire: unknown;
  private readonly payload: unknown;

  constructor(payload: unknown) {
    const escaped = JSON.stringify(payload, spell).replace(
      FRAGILE,
      (found, hex: string | undefined) =>
        found === "\\\\" ? found : ESCAPE + (hex ?? found.charCodeAt(0).toString(16)),
    );
    this.payload = payload;
    this.forWire = JSON.parse(escaped);
  }

  /** Copies what an edit touches and shares the rest, such as bytes and abort signals. */
  edited(edits: Edit[]): unknown {
    const restored: Edit[] = JSON.parse(JSON.stringify(edits).replace(ESCAPED, "\\u$1"));
    const copies = new Set<unknown>();
    const own = (value: unknown): Holder => {
      if (copies.has(value)) return value as Holder;
      const copy = Array.isArray(value) ? [...value] : { ...(value as Holder) };
      copies.add(copy);
      return copy as Holder;
    };
    const body = own(this.payload);
    for (const [operation, path, value] of restored) {
      const key = path.at(-1) as string | number;
      let parent = body;
      for (const step of path.slice(0, -1)) {
        parent[step] = own(parent[step]);
        parent = parent[step] as Holder;
      }
      if (operation === "set") parent[key] = value;
      else if (!Array.isArray(parent)) delete parent[key];
      else if (operation === "insert") parent.splice(key as number, 0, value);
      else parent.splice(key as number, 1);
    }
    return body;
  }
}

type Holder = Record<string | number, unknown>;
