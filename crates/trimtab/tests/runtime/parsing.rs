//! Quantities and selectors, from any text.

use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*};
use trimtab::{Quantity, Selector};

const QUANTITY: &str = r"[-+]?[0-9]{0,70}(\.[0-9]{0,70})?([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]{1,11})?";

/// A term of a selector, and whether it holds for the labels `a=1` and `x.io/b=`.
fn term() -> impl Strategy<Value = (String, bool)> {
    (r"a|x\.io/b|c", "1|2|", "1|2", 0..7, " ?").prop_map(|(key, one, other, operator, gap)| {
        let label = labels().remove(&key);
        let (is, is_other) = (label.as_ref() == Some(&one), label.as_ref() == Some(&other));
        match operator {
            0 => (key, label.is_some()),
            1 => (format!("!{gap}{key}"), label.is_none()),
            2 => (format!("{key}{gap}={gap}{one}"), is),
            3 => (format!("{key}{gap}=={one}"), is),
            4 => (format!("{key}!={gap}{one}"), !is),
            5 => (format!("{key} in{gap}({one},{gap}{other})"), is || is_other),
            _ => (format!("{key} notin{gap}({other},{one}{gap})"), !is && !is_other),
        }
    })
}

fn labels() -> BTreeMap<String, String> {
    [("a".into(), "1".into()), ("x.io/b".into(), String::new())].into()
}

proptest! {
    #[test]
    fn a_quantity_prints_as_itself(text in prop_oneof![QUANTITY, "[0-9.eEi+ é-]{0,8}", ".{0,8}"]) {
        if let Ok(quantity) = text.parse::<Quantity>() {
            prop_assert_eq!(quantity.to_string().parse::<Quantity>()?, quantity);
            prop_assert_eq!(i128::from(quantity.units().signum()), quantity.nanos().signum());
            prop_assert!((quantity - quantity).is_zero());
        }
    }

    #[test]
    fn a_quantity_is_its_number_times_its_suffix(thousandths in 0..1_000_000_i128, steps in 0..5_usize) {
        let number = format!("{}.{:03}", thousandths / 1000, thousandths % 1000);
        for (base, suffixes) in [(1000, ["", "k", "M", "G", "T"]), (1024, ["", "Ki", "Mi", "Gi", "Ti"])] {
            let nanos = (0..steps).fold(thousandths * 1_000_000, |nanos, _| nanos * base);
            prop_assert_eq!(format!("{number}{}", suffixes[steps]).parse::<Quantity>()?.nanos(), nanos);
        }
    }

    #[test]
    fn a_selector_holds_if_each_of_its_terms_does(terms in vec(term(), 0..4)) {
        let (texts, holds): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
        prop_assert_eq!(texts.join(",").parse::<Selector>()?.matches(&labels()), !holds.contains(&false));
    }
}
