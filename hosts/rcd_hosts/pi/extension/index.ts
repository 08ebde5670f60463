// rcd's Pi extension. It carries each request to the daemon, and the daemon's edits back.

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { Body } from "./body.ts";
import { registerCommand } from "./command.ts";
import { Daemon } from "./daemon.ts";
import * as facts from "./facts.ts";
import { describeTurn, log, percent, reason, tell } from "./report.ts";
import { BETA_HEADER } from "./wire.ts";

type Payload = { model?: unknown; modelId?: unknown; betas?: string[] };

// The daemon says when to send again. This only bounds a request that is never the same twice.
const RETRIES_IN_A_ROW = 4;

// Pi loads this module anew for each session and reload, and these are to last for the process.
const STATE = Symbol.for("rcd.pi");
const shared = globalThis as { [STATE]?: { enabled: boolean; warned: boolean } };
shared[STATE] ??= { enabled: true, warned: false };
const state = shared[STATE];

export default function (pi: ExtensionAPI): void {
  const daemon = new Daemon();
  /** True from a turn's start until its answer begins. Any other request is a cache warm-up. */
  let asking = false;
  let pending: { request: number; status: number } | undefined;
  let retrying = false;
  let retries = 0;

  /** No failure of rcd's reaches Pi: the work is left undone, and the user is told once. */
  async function orCarryOn<T>(
    ctx: ExtensionContext,
    work: () => Promise<T>,
  ): Promise<T | undefined> {
    try {
      return await work();
    } catch (error) {
      if (state.warned || daemon.isClosed || facts.isStale(ctx)) return undefined;
      tell(ctx, `${reason(error)}. Pi carries on without rcd.`, "warning");
      state.warned = true;
      return undefined;
    }
  }

  registerCommand(pi, daemon, state);

  pi.on("session_start", (event, ctx) => {
    if (facts.isStale(ctx)) return; // an earlier extension's handler outlasted the session
    if (state.enabled) daemon.wake();
    const guardian = pi.getCommands().some(({ name }) => name === "cache-guardimizer");
    if (guardian && event.reason === "startup") {
      tell(ctx, "remove pi-cache-guardian: it hides changes to the system prompt", "warning");
    }
  });

  pi.on("before_agent_start", (_, ctx) => {
    if (state.enabled) facts.joinLineage(pi, ctx);
  });

  pi.on("turn_start", () => {
    asking = true;
    pending = undefined;
  });

  pi.on("message_start", ({ message }) => {
    if (message.role === "assistant") asking = false;
  });

  pi.on("before_provider_request", ({ payload }, ctx) => {
    if (!state.enabled) return undefined;
    return orCarryOn(ctx, async () => {
      const { modelId = ctx.model?.id, model = modelId, betas } = payload as Payload;
      const destination = facts.destination(ctx, model, betas);
      // A body without messages gets no edits, but its turn is counted.
      const body = new Body(destination ? payload : { model });
      const session = facts.sessionName(ctx);
      const { request, edits, headers } = await daemon.call("prepare_request", session, {
        ...(destination ?? { api: "openai-chat" }),
        ...facts.rewrites(),
        ...(asking ? { compacted: facts.followsCompaction(ctx) } : { warmup: true }),
        parent: facts.parentSession(ctx),
        body: body.forWire,
        edits: true,
        agent: "pi",
        trust_user: true,
      });
      if (asking && request !== null) pending = { request, status: 0 };
      const needed = headers?.[BETA_HEADER];
      if (needed) edits.push(["set", ["betas"], needed.split(",")]);
      return edits.length ? body.edited(edits) : undefined;
    });
  });

  pi.on("after_provider_response", ({ status }) => {
    if (pending && status >= 400) pending.status = status;
  });

  pi.on("message_end", ({ message }, ctx) => {
    if (message.role !== "assistant" || !pending) return undefined;
    const { request, status } = pending;
    pending = undefined;
    return orCarryOn(ctx, async () => {
      const session = facts.sessionName(ctx);
      if (message.stopReason === "error") {
        const { errorMessage: text = "", ...rest } = message;
        const mended = await daemon.call("record_error", session, { request, status, text });
        retrying = mended && retries < RETRIES_IN_A_ROW;
        retries = retrying ? retries + 1 : 0;
        if (!retrying) return undefined;
        if (facts.isVerbose()) log(`sending again after: ${text}`);
        // An error would end the run and be shown. An empty answer is neither.
        return { message: { ...rest, content: [], stopReason: "stop" as const } };
      }
      retries = 0;
      const usage = message.usage.totalTokens ? message.usage : undefined;
      const turn = await daemon.call("record_usage", session, { request, usage });
      if (turn && facts.isVerbose()) log(describeTurn(turn));
      return undefined;
    });
  });

  pi.on("turn_end", ({ entries, messageEntryId: targetId }) => {
    if (!retrying) return undefined;
    retrying = false;
    return {
      entries: [...entries, { type: "context_edit", targetId, replacement: null }],
      continue: true,
    };
  });

  pi.on("session_shutdown", async (event, ctx) => {
    const threshold = facts.guardThreshold();
    if (threshold && state.enabled && event.reason !== "reload") {
      await orCarryOn(ctx, async () => {
        const session = facts.sessionName(ctx);
        const { hit_rate } = await daemon.call("session_stats", session, { last: 0 });
        if (hit_rate === null || hit_rate * 100 >= threshold) return;
        const text = `hit rate ${percent(hit_rate)} is below ${threshold}%; see \`rcd explain ${session}\``;
        // The terminal interface is gone by the time that Pi quits.
        if (event.reason === "quit" && ctx.mode === "tui") log(text);
        else tell(ctx, text, "warning");
      });
    }
    daemon.close();
  });
}
