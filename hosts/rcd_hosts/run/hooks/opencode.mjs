// An opencode plugin. Its binary reads no NODE_OPTIONS, but its providers all use the global fetch.
import "./fetch.cjs";

export const RcdRun = async () => ({});
