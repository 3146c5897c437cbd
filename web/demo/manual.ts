// Builds the README and the manual into the site, as pages under `manual`. It runs in Node.

/// <reference types="node" />

import { readdirSync, readFileSync } from "node:fs";

import { Marked } from "marked";
import { gfmHeadingId } from "marked-gfm-heading-id";
import type { Plugin } from "vite";

const ROOT = new URL("../../", import.meta.url);

const markdown = new Marked(gfmHeadingId(), {
  renderer: {
    link({ href, tokens }) {
      const text = this.parser.parseInline(tokens);
      // The site has none of the source files.
      if (!/^(#|https:)|\.md(#|$)/.test(href) || href.startsWith("../src/")) return text;
      return `<a href="${renamed(href)}">${text}</a>`;
    },
  },
});

function renamed(path: string): string {
  return path.replace("README.md", "index.md").replace(/\.md(?=#|$)/, ".html");
}

function page(path: string, text: string): string {
  const [up, title] = [path.includes("/") ? "../" : "", /^# (.*)/.exec(text)?.[1] ?? path];
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="${up}page.css">
<body class="manual">
<nav><a href="${up}../index.html">Demo</a> · <a href="${up}index.html#manual">Contents</a></nav>
<main>${markdown.parse(text, { async: false })}</main>
`;
}

export function manual(): Plugin {
  return {
    name: "manual",
    generateBundle() {
      const emit = (path: string, source: string | Uint8Array) =>
        this.emitFile({ type: "asset", fileName: `manual/${path}`, source });
      emit("page.css", readFileSync(new URL("web/demo/page.css", ROOT)));
      const docs = readdirSync(new URL("docs", ROOT)).map((name) => `docs/${name}`);
      for (const path of ["README.md", "CHANGELOG.md", ...docs]) {
        const bytes = readFileSync(new URL(path, ROOT));
        emit(renamed(path), path.endsWith(".md") ? page(path, bytes.toString()) : bytes);
      }
    },
  };
}
