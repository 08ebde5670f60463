// A request body on its way to the daemon, and the daemon's edits on their way back.

import type { Edit } from "./wire.ts";

// The MessagePack library replaces lone surrogates and drops a leading byte-order mark, so these
// cross the wire as a noncharacter and four hex digits. The patterns work on JSON text.
const ESCAPE = "\ufdd0";
const FRAGILE = /\\\\|\\u(d[89a-f]..)|[\ufeff\ufdd0]/g;
const ESCAPED = /\ufdd0([0-9a-f]{4})/g;

/** A copy of Pi's payload as the provider would read it. Pi's own objects are never changed. */
export class Body {
  readonly forWire: unknown;
  private readonly copy: unknown;

  constructor(payload: unknown) {
    const json = JSON.stringify(payload);
    const escaped = json.replace(FRAGILE, (found, hex: string | undefined) =>
      found === "\\\\" ? found : ESCAPE + (hex ?? found.charCodeAt(0).toString(16)),
    );
    this.copy = JSON.parse(json);
    this.forWire = escaped === json ? this.copy : JSON.parse(escaped);
  }

  edited(edits: Edit[]): unknown {
    const restored: Edit[] = JSON.parse(JSON.stringify(edits).replace(ESCAPED, "\\u$1"));
    for (const [operation, path, value] of restored) {
      const key = path.at(-1) as string | number;
      const parent = path
        .slice(0, -1)
        .reduce((at, step) => at[step] as Holder, this.copy as Holder);
      if (operation === "set") parent[key] = value;
      else if (!Array.isArray(parent)) delete parent[key];
      else if (operation === "insert") parent.splice(key as number, 0, value);
      else parent.splice(key as number, 1);
    }
    return this.copy;
  }
}

type Holder = Record<string | number, unknown>;
