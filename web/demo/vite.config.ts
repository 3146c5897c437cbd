import { defineConfig } from "vite";

import manifest from "../package.json" with { type: "json" };
import { downloads } from "./downloads.js";
import { manual } from "./manual.js";

export default defineConfig({
  // Relative addresses let the page be served from any folder.
  base: "./",
  worker: { format: "es" },
  define: { VERSION: JSON.stringify(manifest.version) },
  plugins: [manual(), downloads(process.env.WGFUSE_REPOSITORY)],
});
