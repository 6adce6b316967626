//! Choices, names and phrases.

use super::*;

#[test]
fn a_choice_is_a_letter_that_stands_alone() {
    let paid = [
        "B",
        "b.",
        "(B)",
        "B) Rome",
        "B. Rome is a city.",
        "The answer is B",
        "The answer is (B) Rome.",
        "The answer is B. A is wrong.",
        "The correct option is **B**, because A is too small.",
        "A is wrong, so B.",
        "B is correct.",
        "B is the correct answer — Rome is the capital.",
        "I choose option B.",
        "故选B",
        "【B】",
        r"\boxed{\textbf{(B)}\ 42}",
        r"\boxed{\text{B}}",
        "A) Oslo\nB) Rome\nC) Bern\nAnswer: B",
    ];
    let unpaid = [
        "C",
        "A or B",
        "B, C",
        "B/C",
        "The answer is B or C.",
        "The answer is B and C.",
        "A) Oslo\nB) Rome",
        "The answer is not B.",
        "B is wrong.",
        "不选B",
        "Both",
        "Vitamin B",
        r"\boxed{b + 1}",
        r"\boxed{BC}",
    ];
    for answer in ["B", "(B)", "B) Rome", "The answer is B."] {
        auto(answer, &paid, &unpaid);
    }
    auto(
        "A",
        &["A", "The answer is A because it is."],
        &["A good question.", "The answer is a dog."],
    );
    auto(
        "no",
        &["No, it is not.", "False", "The answer is no."],
        &["No idea", "Yes or no", "Yes. No."],
    );
    auto("True", &["yes", "That is true."], &["That is not true.", "True/False"]);
}

#[test]
fn words_are_compared_whole() {
    let paid = [
        " paris.\n",
        "\"Paris\"",
        "The capital of France is Paris.",
        "Paris is the capital of France.",
        "The answer is Paris, which lies on the Seine.",
        "It must surely be **Paris**, I think.",
        r"\boxed{\text{Paris}}. The answer is well known.",
    ];
    let unpaid = [
        "Rome, Paris",
        "Rome\nParis",
        "Paris or Rome",
        "It is Rome or it is Paris.",
        "It is not Paris.",
        "not Paris",
        "Paris is not the capital of France.",
        "The answer is Paris Hilton.",
        "Parisian",
        r"\boxed{Rome} or \boxed{Paris}",
        r"\boxed{Paris} or Rome",
    ];
    auto("Paris", &paid, &unpaid);
    auto(
        "St. Louis",
        &["The answer is St Louis.", "The answer is St. Louis. It is big."],
        &["Louis"],
    );
    auto("The Beatles", &["beatles"], &["the"]);
    auto("H2O", &["H₂O", "It is H2O."], &["2", "H2O2"]);
    auto("4:30", &["It is 4:30."], &["30", "4", "4:31"]);
}

#[test]
fn a_name_may_come_with_remarks() {
    let paid = [
        "The answer is *Paris*!",
        "The capital is Paris, not Lyon.",
        "Answer: Paris (987)",
        "The capital is Paris. It was founded by the Gauls.",
        "Paris.\n\nIt lies on the Seine.",
        "Some say Lyon. It is Paris.",
        "The answer is Paris, France.",
        "Paris (France)",
    ];
    let unpaid = [
        "Paris (Lyon)",
        "Paris, Texas",
        "Paris. It could also be Lyon.",
        "Paris. It is Lyon.",
        "Paris. It is really just Lyon.",
        "Paris, not Rome but Lyon",
    ];
    auto("Paris", &paid, &unpaid);
    auto("São Paulo", &["Sao Paulo"], &[]);
    auto("Apollo 11", &["The mission was Apollo 11."], &["The mission was Apollo 13.", "11"]);
    auto("H2O", &[r"\boxed{\text{H}_2\text{O}}"], &[]);

    let reward =
        |reply| Reward::Auto.judge("Who wrote Emma in 1815?", "Jane Austen", reply, false).reward;
    assert_eq!(reward("Jane Austen wrote Emma in 1815."), 1.0);
    assert_eq!(reward("Jane Austen never wrote Emma in 1815."), 0.0);
    assert_eq!(Reward::Auto.judge("Paris or Lyon?", "Paris", "Paris, Lyon", false).reward, 0.0);
}
