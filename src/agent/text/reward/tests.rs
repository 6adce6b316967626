mod finding;
mod numbers;
mod words;

use proptest::prelude::*;

use crate::agent::Reward;

const RULES: [Reward; 4] = [Reward::Auto, Reward::Exact, Reward::LastNumber, Reward::OnlyNumber];

/// Checks every reply before it fails, so that one run shows all that are wrong.
#[track_caller]
fn assert_rewards(rule: Reward, is_cut_short: bool, answer: &str, paid: &[&str], unpaid: &[&str]) {
    rule.check_answer(answer).unwrap();
    let question = "What is 3 + 4? What is the capital of France?";
    let cases = paid.iter().map(|it| (it, 1.0)).chain(unpaid.iter().map(|it| (it, 0.0)));
    let wrong: Vec<_> = cases
        .map(|(reply, reward)| (reply, reward, rule.judge(question, answer, reply, is_cut_short)))
        .filter(|(_, reward, verdict)| verdict.reward != *reward)
        .map(|(reply, reward, verdict)| format!("{reply:?} should earn {reward}: {verdict}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[track_caller]
fn auto(answer: &str, paid: &[&str], unpaid: &[&str]) {
    assert_rewards(Reward::Auto, false, answer, paid, unpaid);
}

#[test]
fn an_answer_that_nothing_matches_is_refused() {
    for answer in [r"So \boxed{}", "3 + 4\n####", "<think>7", "$$", r#"["7", ""]"#] {
        let error = Reward::Auto.check_answer(answer).unwrap_err().to_string();
        assert!(error.contains("no final answer"), "{answer}: {error}");
    }
    let error = Reward::LastNumber.check_answer("2√3").unwrap_err().to_string();
    assert!(error.contains("`2√3` is not a number"), "{error}");
}

#[test]
fn a_verdict_is_short_and_safe_to_print() {
    let verdict = Reward::Exact.judge("", "\x1b[2J", &"\x1b[31m\n".repeat(1000), false);
    let text = verdict.to_string();
    assert!(text.len() < 200 && !text.contains(char::is_control), "{text:?}");
}

#[test]
fn a_reply_that_repeats_itself_without_end_earns_nothing() {
    let pieces = [
        r"\boxed{",
        r"\boxed{1} ",
        r"\frac{",
        "{",
        "answer is ",
        "the ",
        "Answer: 1. ",
        "####",
        "<answer>",
        "1, ",
        "1",
        "(",
        "(1",
        "$1",
        "<a",
        "A. ",
        "a ",
        "* ",
        "1 or ",
        "\n",
        "1/",
        "(a) ",
        "not b, ",
        "a : ",
        r"1 \over ",
        r#""answer": "#,
        "**answer\n",
        "It lies on it. ",
    ];
    for piece in pieces {
        let reply = piece.repeat(3200);
        for answer in ["2", "C", "x+1"] {
            assert_eq!(Reward::Auto.judge("", answer, &reply, false).reward, 0.0, "{piece:?}");
        }
    }
}

fn soup() -> impl Strategy<Value = String> {
    let pieces: Vec<_> = r"\boxed{ \boxed \frac \sqrt[ \text{ \ { } ( ) [ ] $ ** #### <answer> </ </think>
        answer|is Answer: final|answer the or not is = - + / ^ _ . , : % ' 0 1 000 9e99 e x B no cm é ² ½ 答案是 。 |"
        .split_whitespace()
        .map(|it| it.replace('|', " "))
        .chain(["\n".into()])
        .collect();
    let piece =
        prop_oneof![9 => prop::sample::select(pieces), 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..14).prop_map(|pieces| pieces.concat())
}

proptest! {
    #[test]
    fn any_text_gets_a_verdict(answer in soup(), reply in soup(), is_cut_short: bool) {
        for rule in RULES {
            for answer in [&answer, "1", "B"] {
                let verdict = rule.judge(&reply, answer, &reply, is_cut_short);
                prop_assert!(verdict.reward == 0.0 || verdict.found.is_some());
            }
        }
    }

    #[test]
    fn fractions_are_equal_when_their_cross_products_are(
        top in -40i64..40, bottom in 1i64..40, other_top in -40i64..40, other_bottom in 1i64..40, factor in 1i64..1_000_000_000,
    ) {
        let answer = format!("{top}/{bottom}");
        let reward = |top, bottom| {
            let reply = format!(r"\boxed{{\frac{{{}}}{{{}}}}}", top * factor, bottom * factor);
            Reward::Auto.judge("", &answer, &reply, false).reward
        };
        prop_assert_eq!(reward(top, bottom), 1.0);
        prop_assert_eq!(reward(other_top, other_bottom) == 1.0, top * other_bottom == other_top * bottom);
    }
}
