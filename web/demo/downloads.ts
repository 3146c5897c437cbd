// Puts the source and the package's tarball on the site, and fills in the page's mentions of them and
// of any repository. It runs in Node.

/// <reference types="node" />

import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import type { Plugin } from "vite";

import manifest from "../package.json" with { type: "json" };

const ROOT = fileURLToPath(new URL("../../", import.meta.url));
const [SOURCE, TARBALL] = [
  `wgfuse-${manifest.version}-source.tar.gz`,
  `wgfuse-${manifest.version}.tgz`,
];

/** Writes both into a folder. */
function pack(folder: string): void {
  const run = (cwd: string, command: string, ...words: string[]) =>
    execFileSync(command, words, { cwd, encoding: "utf8", stdio: "pipe" }).trim();
  run(join(ROOT, "web"), "npm", "pack", "--ignore-scripts", `--pack-destination=${folder}`);

  const archive = ["archive", "--prefix=wgfuse/", `--output=${join(folder, SOURCE)}`];
  if (existsSync(join(ROOT, ".git"))) return void run(ROOT, "git", ...archive, "HEAD");
  // This is itself an unpacked source archive.
  const git = (...words: string[]) =>
    run(ROOT, "git", `--git-dir=${folder}/git`, "--work-tree=.", ...words);
  git("init");
  git("add", "--all");
  git(...archive, git("write-tree"));
}

/** Without the address of a repository, the page leaves out all that is marked as needing one. */
export function downloads(repository: string | undefined): Plugin {
  const address = repository ? new URL(repository).href.replaceAll("&", "&amp;") : "";
  return {
    name: "downloads",
    transformIndexHtml: {
      order: "pre",
      handler: (html) =>
        html
          .replace(/<!-- repository -->([^]*?)<!-- end -->/g, address && "$1")
          .replaceAll("{SOURCE}", SOURCE)
          .replaceAll("{TARBALL}", TARBALL)
          .replaceAll("{REPOSITORY}", () => address),
    },
    generateBundle() {
      const folder = mkdtempSync(join(tmpdir(), "wgfuse-"));
      try {
        pack(folder);
        for (const fileName of [SOURCE, TARBALL]) {
          this.emitFile({ type: "asset", fileName, source: readFileSync(join(folder, fileName)) });
        }
      } finally {
        rmSync(folder, { recursive: true });
      }
    },
  };
}
