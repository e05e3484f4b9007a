// The server generates `components.js` from the registered components.

export const COMPONENT_PAGES: import("./app.js").Page[];
