//! The invariants, over every order of events in the model of `tests/model`.

#[test]
fn no_order_of_events_breaks_an_invariant() {
    let depth = std::env::var("MODEL_DEPTH").map_or(3, |depth| depth.parse().unwrap());
    match model_check::check(depth) {
        Ok(summary) => println!("{summary}"),
        Err(faults) => panic!("{faults}"),
    }
}
