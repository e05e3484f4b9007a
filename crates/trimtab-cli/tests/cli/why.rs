//! `trimtab why` and `trimtab status`.
