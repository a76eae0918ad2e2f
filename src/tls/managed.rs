//! Certificates with no set-up and no leader.
//!
//! The replicas race to store a CA in one Secret, publish it in the webhook
//! configuration's `caBundle`, and each signs a leaf that it keeps in memory.
//! A new CA signs only once the API server has had time to trust it, and an
//! old one stays in the bundle for as long as anybody may be serving under it.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use tracing::info;

use super::Tls;
use super::authority::{Authority, read_bundle, write_bundle};
use super::rotation::{self, is_due};

pub struct Managed {
    pub dns_name: String,
    pub ca_lifetime: Duration,
    pub leaf_lifetime: Duration,
}

/// What one replica knows of the CAs.
pub(super) struct Signer<'a> {
    settings: &'a Managed,
    /// The CAs in the Secret.
    pub authorities: Vec<Authority>,
    /// The `caBundle` as this replica last left it.
    bundle: Vec<u8>,
    published_since: HashMap<CertificateDer<'static>, Instant>,
    /// The CA of the leaf in use, and the leaf's life.
    serving: Option<(CertificateDer<'static>, Range<Timestamp>)>,
}

impl<'s> Signer<'s> {
    pub fn new(settings: &'s Managed) -> Self {
        Self {
            settings,
            authorities: Vec::new(),
            bundle: Vec::new(),
            published_since: HashMap::new(),
            serving: None,
        }
    }

    /// The CAs that belong in the Secret, given its `ca.crt` and `ca.key`.
    pub fn to_store(&self, certificates: &[u8], keys: &[u8]) -> Result<Vec<Authority>> {
        let now = Timestamp::now();
        let mut authorities = Authority::read_all(certificates, keys, now);
        if needs_new(&authorities, now) {
            authorities.push(Authority::generate(now, self.settings.ca_lifetime)?);
        }
        Ok(authorities)
    }

    /// Whether time alone has called for a change to the Secret or the bundle.
    pub fn has_aged(&self, now: Timestamp) -> bool {
        needs_new(&self.authorities, now)
            || self.authorities.iter().any(|authority| authority.life.end <= now)
            || write_bundle(&self.trusted([&self.bundle[..]], now)) != self.bundle
    }

    /// The CAs that belong in the bundle, given those that are published.
    pub fn trusted<'a>(
        &self,
        published: impl IntoIterator<Item = &'a [u8]>,
        now: Timestamp,
    ) -> Vec<CertificateDer<'static>> {
        let stored = self.authorities.iter().map(|authority| &authority.certificate);
        let in_use = self.serving.iter().filter(|(_, life)| now < life.end);
        let mut trusted: Vec<_> =
            stored.chain(in_use.map(|(authority, _)| authority)).cloned().collect();
        if self.authorities.last().is_some_and(|newest| {
            rotation::trusts_orphans(newest.life.start, self.settings.ca_lifetime, now)
        }) {
            trusted.extend(published.into_iter().flat_map(|bundle| read_bundle(bundle, now)));
        }
        // Every replica must arrive at the same bytes.
        trusted.sort_by(|a, b| a[..].cmp(b));
        trusted.dedup();
        trusted
    }

    pub fn note_published(&mut self, trusted: Vec<CertificateDer<'static>>) {
        self.bundle = write_bundle(&trusted);
        self.published_since.retain(|certificate, _| trusted.contains(certificate));
        for certificate in trusted {
            self.published_since.entry(certificate).or_insert_with(Instant::now);
        }
    }

    /// Whether the leaf is now under the newest CA.
    pub fn renew_leaf(&mut self, tls: &Tls) -> Result<bool> {
        let (settings, now) = (self.settings, Timestamp::now());
        let valid = self.authorities.iter().filter(|authority| now < authority.life.end);
        let published: Vec<_> = valid
            .filter_map(|authority| {
                Some((authority, self.published_since.get(&authority.certificate)?.elapsed()))
            })
            .collect();
        let current = self
            .serving
            .as_ref()
            .filter(|(_, life)| !is_due(life, now))
            .map(|(authority, _)| authority);
        let signer = rotation::signer(&published, current.is_some(), settings.ca_lifetime);

        if let Some(signer) = signer.filter(|signer| current != Some(&signer.certificate)) {
            let leaf = signer.issue(&settings.dns_name, now, settings.leaf_lifetime)?;
            tls.serve(vec![leaf.certificate], leaf.key, Some(signer.life.end))?;
            info!(expires = %leaf.life.end, "issued a serving certificate");
            self.serving = Some((signer.certificate.clone(), leaf.life));
        }
        let newest = self.authorities.last().map(|authority| &authority.certificate);
        Ok(self.serving.as_ref().is_some_and(|(authority, _)| Some(authority) == newest))
    }
}

fn needs_new(authorities: &[Authority], now: Timestamp) -> bool {
    authorities.last().is_none_or(|newest| is_due(&newest.life, now))
}
