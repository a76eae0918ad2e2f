//! Compares the guard's records with the workloads as they are now.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use crate::cli::checks::{Finding, Inventory, TargetLookup, guard, holds};
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::cluster::{records, rivals};
use crate::model::{ObjectRef, Record};

/// Stranded counts and stuck operators, and a finding for whatever could not be read.
pub async fn check(
    reader: &ClusterReader<'_>,
    inventory: &Inventory,
    now: Timestamp,
) -> Vec<Finding> {
    let ledgers = match records::read(reader.client, reader.namespace).await {
        Ok(Some(records)) => records.ledgers,
        Ok(None) => {
            let answered = inventory.installation.answered_in();
            return answered.map(|_| guard::no_audit_crd()).into_iter().collect();
        }
        Err(error) => return vec![reader.records_gap(&error)],
    };
    let by_workload: HashMap<_, _> =
        inventory.autoscaled.iter().map(|one| (one.reference(), one)).collect();

    let (mut findings, mut abandoned) = (Vec::new(), BTreeMap::<_, Vec<&Record>>::new());
    for ledger in &ledgers {
        match ledger.latest().and_then(|latest| by_workload.get(&latest.workload())) {
            Some(autoscaled) => {
                findings.extend(rivals::check(reader, inventory, autoscaled, ledger, now).await);
            }
            None => {
                if let Some(hold) = holds::last_hold(ledger) {
                    abandoned.entry((&hold.api_version, &hold.kind)).or_default().push(hold);
                }
            }
        }
    }
    for ((api_version, kind), of_kind) in abandoned {
        let (api_version, name) = (api_version.into(), "".into());
        let reference = ObjectRef { api_version, kind: kind.into(), name };
        let names = of_kind.iter().map(|hold| (hold.namespace.as_str(), hold.name.as_str()));
        match reader.workloads(&reference, names, &mut findings).await {
            Ok(lookups) => {
                for (hold, lookup) in of_kind.iter().zip(lookups) {
                    if let TargetLookup::Found(workload) = lookup {
                        findings.extend(holds::stranded(hold, &workload));
                    }
                }
            }
            Err(error) => {
                let kind = kind.to_ascii_lowercase();
                findings.push(reader.minor_gap(&kind, "stranded counts", &error));
            }
        }
    }
    findings
}
