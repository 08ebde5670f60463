// Hands a Node or Bun program's model calls to `rcd run`, once the program has chosen their URL.
// Every Node under the command loads this, whatever its version.

const SWITCHBOARD = process.env.RCD_RUN_SOCKET;
const PATIENCE = 5000; // ms; the first answer for a host waits for a handshake with it
const PROXY_VARIABLE = /^(https?|all)_proxy$/i;

/** Where to send a POST instead, or "". The query may hold a key, so it is not in the question. */
function detour(url) {
  return new Promise((resolve) => {
    let answer = "";
    const line = require("net").connect(SWITCHBOARD);
    line.setTimeout(PATIENCE, () => line.destroy());
    line.on("data", (data) => {
      answer += data;
    });
    line.on("error", () => resolve("")); // `rcd run` has ended
    line.on("close", () => resolve(answer && answer + url.search));
    line.write(`${url.origin}${url.pathname}\n`);
  });
}

/** False where a proxy, a mock, a socket file or a certificate has a say in the connection. */
function isDirect(init) {
  if (process.versions.bun) {
    const proxied = Object.keys(process.env).some((n) => PROXY_VARIABLE.test(n) && process.env[n]);
    return !(proxied || init.proxy || init.unix || init.tls);
  }
  void Request; // which makes Node set up its own dispatcher, perhaps with a proxy
  const shared = [1, 2].map((n) => globalThis[Symbol.for(`undici.globalDispatcher.${n}`)]);
  return (init.dispatcher ? [init.dispatcher] : shared.filter(Boolean)).every(isPlainAgent);
}

function isPlainAgent(dispatcher) {
  const field = Object.getOwnPropertySymbols(dispatcher).find((s) => s.description === "options");
  const { connect, socketPath } = dispatcher[field] || {};
  // Bundlers rename a class to _Agent or Agent2.
  return /^_?Agent\d*$/.test(dispatcher.constructor.name) && !connect && !socketPath;
}

function hook(owner) {
  const send = owner.fetch;
  // A Proxy keeps the function's own properties, such as Bun's `fetch.preconnect`.
  owner.fetch = new Proxy(send, {
    apply(_, self, args) {
      const [input, init] = args;
      const whole = typeof input === "object" && input !== null && "url" in input;
      const method = (init || {}).method || (whole ? input.method : "GET");
      if (String(method).toUpperCase() !== "POST") return Reflect.apply(send, self, args);
      return (async () => {
        const url = parse(whole ? input.url : input);
        const to = url && isDirect(init || {}) && (await detour(url));
        if (!to) return Reflect.apply(send, self, args);
        return send.call(self, whole ? new input.constructor(to, input) : to, init);
      })();
    },
  });
}

function parse(text) {
  try {
    const url = new URL(text);
    return url.username || url.password ? null : url;
  } catch (_) {
    return null;
  }
}

if (SWITCHBOARD && typeof fetch === "function" && !globalThis[Symbol.for("rcd.run")]) {
  globalThis[Symbol.for("rcd.run")] = true;
  hook(globalThis);
}

module.exports = { hook };
