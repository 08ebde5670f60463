// Qwen Code sends with the copy of undici in its bundle, and not with the global fetch.
import { readdirSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import hooks from "./fetch.cjs";

const root = dirname(realpathSync(process.argv[1]));
if (root.endsWith("qwen-code")) {
  const chunks = join(root, "chunks");
  for (const name of readdirSync(chunks).filter((name) => name.startsWith("undici-"))) {
    hooks.hook((await import(pathToFileURL(join(chunks, name)))).default);
  }
}
