// The /cache-guardian command.

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Daemon } from "./daemon.ts";
import { sessionName } from "./facts.ts";
import { describeSession, reason, tell } from "./report.ts";

const TURNS_SHOWN = 50;
const ACTIONS = ["explain", "disable", "enable", "reset"];

export function registerCommand(
  pi: ExtensionAPI,
  daemon: Daemon,
  state: { enabled: boolean },
): void {
  async function perform(action: string, session: string): Promise<string> {
    switch (action) {
      case "":
      case "stats": {
        const stats = await daemon.call("session_stats", session, { last: TURNS_SHOWN });
        return describeSession(stats, state.enabled);
      }
      case "explain":
        return (await daemon.call("explain_session", session, {})).text;
      case "disable":
      case "enable":
        state.enabled = action === "enable";
        return `${action}d in this process`;
      case "reset":
        await daemon.call("reset_session", session, {});
        return "reset this session's statistics, and what was learned of its endpoints";
      default:
        throw new Error(`usage: /cache-guardian [${ACTIONS.join(" | ")}]`);
    }
  }

  pi.registerCommand("cache-guardian", {
    description: `Show prompt cache statistics, or: ${ACTIONS.join(", ")}`,
    getArgumentCompletions: (prefix) =>
      ACTIONS.filter((name) => name.startsWith(prefix)).map((value) => ({ value, label: value })),
    async handler(args, ctx) {
      try {
        tell(ctx, await perform(args.trim().toLowerCase(), sessionName(ctx)));
      } catch (error) {
        if (!daemon.isClosed) tell(ctx, reason(error), "warning");
      }
    },
  });
}
