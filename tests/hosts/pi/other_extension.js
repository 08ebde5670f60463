// Somebody else's extension. It changes the prompt and the payload as a test orders.

import { readFileSync, writeFileSync } from "node:fs";
import { streamSimple } from "@earendil-works/pi-ai/compat";

const orders = () => JSON.parse(readFileSync(process.env.OTHER_EXTENSION_ORDERS, "utf8"));

export default function (pi) {
  // It holds an event up until the session is replaced, so later extensions get a stale context.
  pi.on("session_start", () => globalThis.release?.());
  for (const name of ["session_start", "before_provider_request"]) {
    pi.on(name, async (_, ctx) => {
      if (orders().hold !== name) return;
      ctx.ui.notify("holding", "info");
      await new Promise((resolve) => {
        globalThis.release = resolve;
      });
    });
  }

  pi.on("before_agent_start", (event) => {
    const { append, sections, tools } = orders();
    if (tools) pi.setActiveTools(tools);
    Object.assign(event.systemPromptOptions.sections, sections);
    return append ? { systemPrompt: `${event.systemPrompt}\n\n${append}` } : undefined;
  });

  pi.on("before_provider_request", ({ payload }) => {
    const { fields, messages } = orders();
    writeFileSync(process.env.OTHER_EXTENSION_RECORD, JSON.stringify(payload));
    return { ...payload, ...fields, ...(messages && { messages: [payload.messages[0], ...messages] }) };
  });

  pi.on("cache_warming_decision", () => ({ action: orders().warm ? "warm" : "stop" }));

  pi.registerCommand("reload-now", { handler: (_, ctx) => ctx.reload() });

  pi.registerProvider("homemade", {
    api: "homemade-api",
    apiKey: "none",
    baseUrl: process.env.OTHER_EXTENSION_URL,
    models: [{ id: "three", name: "Three", input: ["text"], cost: {}, contextWindow: 1e6 }],
    streamSimple: (model, ...rest) => streamSimple({ ...model, api: "openai-completions" }, ...rest),
  });

  pi.registerVirtualModel({
    provider: "router",
    id: "auto",
    name: "Auto",
    route: (_, ctx) => ({ model: ctx.modelRegistry.find("mock", "two"), thinkingLevel: "off" }),
  });
}
