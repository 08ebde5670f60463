// What the user is shown.

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { isStale } from "./facts.ts";
import type { Figures, Stats, Turn } from "./wire.ts";

// Explanations quote prompts, whose text must not be able to steer the terminal.
const UNSAFE = /(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

function line(text: string): string {
  return `rcd: ${text.replace(UNSAFE, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`)}`;
}

export function log(text: string): void {
  process.stderr.write(`${line(text)}\n`);
}

export function tell(
  ctx: ExtensionContext,
  text: string,
  level: "info" | "warning" = "info",
): void {
  if (isStale(ctx)) return;
  if (ctx.hasUI) ctx.ui.notify(line(text), level);
  else log(text);
}

export function reason(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function percent(rate: number): string {
  return `${(rate * 100).toFixed(1)}%`;
}

function describe({ hit_rate, cache_read, cache_write, uncached }: Figures): string {
  if (hit_rate === null) return "no usage reported";
  const [read, written, rest] = [cache_read, cache_write, uncached].map((count) =>
    count?.toLocaleString("en-US"),
  );
  return `${percent(hit_rate)} hit, ${read} read, ${written} written, ${rest} uncached`;
}

export function describeTurn(turn: Turn): string {
  return `turn ${turn.turn}: ${describe(turn)}${turn.cause ? ` (${turn.cause})` : ""}`;
}

export function describeSession(stats: Stats, enabled: boolean): string {
  const state = enabled ? "" : ", disabled in this process";
  const stored = stats.enabled ? "" : ", disabled by `rcd sessions disable`";
  return [
    `session ${stats.session}${state}${stored}`,
    ...stats.per_turn.map(describeTurn),
    `total of ${stats.turns} ${stats.turns === 1 ? "turn" : "turns"}: ${describe(stats)}`,
  ].join("\n");
}
