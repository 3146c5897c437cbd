// Prints the table of page.ts. The package must have been built.

import { open, serve } from "../test/browser.js";

const server = await serve();
const { page, close } = await open(`${server.url}test/blank.html`);
try {
  console.log(await page.evaluate(`import("/bench/page.ts").then((bench) => bench.table())`));
} finally {
  await close();
  await server.close();
}
