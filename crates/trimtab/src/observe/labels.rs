//! Label sets for metrics, without a dependency on `prometheus_client`.

/// Defines a struct whose fields are a metric's labels.
///
/// The derive macros of [`prometheus_client`](crate::prometheus_client) work only in a crate that depends on it
/// directly. This one needs no dependency. A field may be a string, a number, a boolean, or an `Option` of one.
///
/// ```
/// use trimtab::prometheus_client::metrics::{counter::Counter, family::Family};
///
/// trimtab::metric_labels! {
///     struct Backup { database: String, r#type: &'static str }
/// }
///
/// # fn demo(manager: &trimtab::Manager) {
/// let backups = Family::<Backup, Counter>::default();
/// manager.register_metric("backups", "Backups that were taken", backups.clone());
/// backups.get_or_create(&Backup { database: "orders".into(), r#type: "full" }).inc();
/// # }
/// ```
#[macro_export]
macro_rules! metric_labels {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty),* $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Hash, PartialEq, Eq)]
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type,)*
        }

        impl $crate::prometheus_client::encoding::EncodeLabelSet for $name {
            fn encode(
                &self,
                encoder: &mut $crate::prometheus_client::encoding::LabelSetEncoder<'_>,
            ) -> ::core::fmt::Result {
                use $crate::prometheus_client::encoding::{EncodeLabelKey, EncodeLabelValue};
                $({
                    let mut label = encoder.encode_label();
                    let mut key = label.encode_label_key()?;
                    EncodeLabelKey::encode(&stringify!($field).trim_start_matches("r#"), &mut key)?;
                    let mut value = key.encode_label_value()?;
                    EncodeLabelValue::encode(&self.$field, &mut value)?;
                    value.finish()?;
                })*
                Ok(())
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use prometheus_client::{
        encoding::text,
        metrics::{counter::Counter, family::Family},
        registry::Registry,
    };

    #[test]
    fn each_field_is_a_label() {
        metric_labels! { struct Labels { name: String, r#type: u8 } }
        let (mut registry, runs, mut page) =
            (Registry::default(), Family::<_, Counter>::default(), String::new());
        runs.get_or_create(&Labels { name: "a".into(), r#type: 2 }).inc();
        registry.register("runs", "", runs);
        text::encode(&mut page, &registry).unwrap();
        assert!(page.contains(r#"runs_total{name="a",type="2"} 1"#), "{page}");
    }
}
