// Relative addresses let the page be served from any folder.
export default { base: "./", worker: { format: "es" } };
