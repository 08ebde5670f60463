// What the daemon needs to know of Pi: its model, its session and its environment.

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Api, BETA_HEADER, type Destination, type Rewrites } from "./wire.ts";

const APIS: Record<string, Api> = {
  "anthropic-messages": "anthropic",
  "azure-openai-responses": "openai-responses",
  "bedrock-converse-stream": "bedrock-converse",
  "google-generative-ai": "gemini",
  "google-vertex": "gemini",
  "mistral-conversations": "openai-chat",
  "openai-codex-responses": "openai-responses",
  "openai-completions": "openai-chat",
  "openai-responses": "openai-responses",
};
const VIRTUAL_API = "pi-virtual";
const LINEAGE = "rcd-session";
// It differs between projects, and stands before the skills that they share. `cwd` is already last.
const SPECIFIC = ["project_context"];
const DEFAULT_THRESHOLD = 90;

/** A virtual model routes each request to a physical one, which only the payload names. */
function physicalModel(ctx: ExtensionContext, id: unknown): ExtensionContext["model"] {
  if (ctx.model?.api !== VIRTUAL_API) return ctx.model;
  const named = ctx.modelRegistry.getAvailable().filter((model) => model.id === id);
  return named.length === 1 ? named[0] : undefined;
}

/** Where a request goes, or nothing if the daemon does not know its API. */
export function destination(
  ctx: ExtensionContext,
  modelId: unknown,
  betas: string[] = [],
): Destination | undefined {
  const model = physicalModel(ctx, modelId);
  const api = model && APIS[model.api];
  if (!api) return undefined;
  const compat = (model.compat ?? {}) as Record<string, boolean | undefined>;
  const inline_tools = api === "anthropic" && compat.supportsMidConvoToolChanges;
  return {
    api,
    endpoint: model.baseUrl,
    // The one header that a payload can set, and tool changes need it.
    headers: inline_tools ? { [BETA_HEADER]: betas.join(",") } : undefined,
    takes: {
      // Pi has its own settings for cache keys and markers. Where it sends none, none is wanted.
      prompt_cache_key: false,
      breakpoints: false,
      system_messages: compat.supportsMidConvoSystemMessages,
      additional_tools: compat.supportsAdditionalTools,
      inline_tools,
    },
  };
}

/** Once its session is replaced, reloaded or ended, a context throws at any use, as `pi` does. */
export function isStale(ctx: ExtensionContext): boolean {
  try {
    return !ctx.sessionManager;
  } catch {
    return true;
  }
}

export function sessionName(ctx: ExtensionContext): string {
  return `pi-${ctx.sessionManager.getSessionId()}`;
}

/** The sessions that this branch has been part of. A fork or clone copies these entries. */
function lineage(ctx: ExtensionContext): unknown[] {
  return ctx.sessionManager
    .getBranch()
    .flatMap((entry) =>
      entry.type === "custom" && entry.customType === LINEAGE ? entry.data : [],
    );
}

export function joinLineage(pi: ExtensionAPI, ctx: ExtensionContext): void {
  if (!lineage(ctx).includes(sessionName(ctx))) pi.appendEntry(LINEAGE, sessionName(ctx));
}

export function parentSession(ctx: ExtensionContext): string | undefined {
  const own = sessionName(ctx);
  return lineage(ctx).findLast((name): name is string => typeof name === "string" && name !== own);
}

/** Read from the session and not from an event, since Pi may have been restarted in between. */
export function followsCompaction(ctx: ExtensionContext): boolean {
  const latest = ctx.sessionManager
    .getBranch()
    .findLast(
      (entry) =>
        entry.type === "compaction" ||
        (entry.type === "message" && entry.message.role === "assistant"),
    );
  return latest?.type === "compaction";
}

function isOn(variable: string): boolean {
  return /^\s*(1|true|yes|on)\s*$/i.test(process.env[variable] ?? "");
}

export function rewrites(): Rewrites {
  if (isOn("PI_CACHE_GUARD_NO_PROMPT_REWRITE"))
    return { churn: false, order: false, skills: false };
  if (isOn("PI_CACHE_GUARD_NO_SKILL_COMPRESSION")) return { skills: false, specific: SPECIFIC };
  return { skills: process.env.PI_CACHE_GUARD_SKILLS || undefined, specific: SPECIFIC };
}

export function isVerbose(): boolean {
  return isOn("PI_CACHE_GUARD_VERBOSE");
}

/** The percentage below which a session's end is worth a warning, if any is. */
export function guardThreshold(): number | undefined {
  const given = Number(process.env.PI_CACHE_GUARD_THRESHOLD);
  return isOn("PI_CACHE_GUARD") ? (given > 0 ? given : DEFAULT_THRESHOLD) : undefined;
}
