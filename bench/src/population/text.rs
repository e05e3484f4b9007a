//! Seeded names, identifiers and settings of the sorts that fill real objects.

use fastrand::Rng;

const NOUNS: [&str; 72] = [
    "address",
    "agenda",
    "analytics",
    "auction",
    "avatar",
    "badge",
    "balance",
    "banner",
    "basket",
    "booking",
    "budget",
    "calendar",
    "campaign",
    "carrier",
    "channel",
    "claim",
    "comment",
    "consent",
    "contract",
    "courier",
    "credit",
    "dashboard",
    "depot",
    "digest",
    "dispatch",
    "document",
    "driver",
    "estimate",
    "fare",
    "flag",
    "forecast",
    "gallery",
    "inbox",
    "journal",
    "label",
    "lease",
    "licence",
    "listing",
    "locale",
    "loyalty",
    "map",
    "member",
    "menu",
    "message",
    "offer",
    "parcel",
    "payout",
    "payroll",
    "permit",
    "playlist",
    "portal",
    "rating",
    "receipt",
    "refund",
    "render",
    "roster",
    "rule",
    "sensor",
    "signup",
    "sms",
    "storage",
    "supplier",
    "survey",
    "tariff",
    "thumbnail",
    "timeline",
    "transfer",
    "trip",
    "usage",
    "voucher",
    "warehouse",
    "webhook",
];
const SETTINGS: [&str; 10] =
    ["ADDR", "DSN", "ENDPOINT", "LEVEL", "LIMIT", "PREFIX", "REGION", "RETRIES", "SECRET", "TTL_SECONDS"];
/// What Kubernetes makes generated names of.
const CONSONANTS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub struct Dice(pub Rng);

impl Dice {
    /// Dice that depend on nothing but `path`, so that any object can be made again by itself.
    pub fn at(path: &[usize]) -> Self {
        Self(
            path.iter()
                .fold(Rng::with_seed(1), |mut rng, &step| Rng::with_seed(rng.u64(..) ^ step as u64).fork()),
        )
    }

    pub fn percent(&mut self, chance: u8) -> bool {
        self.0.u8(..100) < chance
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.0.usize(..items.len())]
    }

    pub fn noun(&mut self) -> &'static str {
        self.pick::<&str>(&NOUNS)
    }

    pub fn name(&mut self) -> String {
        format!("{}-{}", self.noun(), self.noun())
    }

    pub fn tag(&mut self, length: usize) -> String {
        (0..length).map(|_| char::from(*self.pick(CONSONANTS))).collect()
    }

    pub fn hex(&mut self, length: usize) -> String {
        (0..length).map(|_| self.0.digit(16)).collect()
    }

    pub fn uid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|length| self.hex(length)).join("-")
    }

    pub fn version(&mut self) -> String {
        format!("v{}.{}.{}", self.0.u8(..12), self.0.u8(..40), self.0.u8(..20))
    }

    pub fn setting_name(&mut self) -> String {
        format!("{}_{}", self.noun().to_uppercase(), self.pick(&SETTINGS))
    }

    pub fn setting(&mut self) -> String {
        match self.0.u8(..5) {
            0 => format!("https://{}.{}.svc.example:{}", self.name(), self.noun(), self.0.u16(1024..10_000)),
            1 => self.hex(24),
            2 => self.name(),
            3 => self.0.bool().to_string(),
            _ => self.0.u16(..10_000).to_string(),
        }
    }
}
