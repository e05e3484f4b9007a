//! The console, in a real browser.
