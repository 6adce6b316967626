use std::time::Instant;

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
fn each_mark_is_found() {
    let paid = [
        r"\boxed{54} after 3 days",
        r"\fbox{54} after 3 days",
        r"$\boxed 54$ after 3 days",
        r"\boxed{\textbf{54}} after 3 days",
        r"\boxed{\boxed{54}}",
        "#### 54\nThat took 3 steps.",
        "#### 54\n3",
        "<answer>54</answer> in 3 steps",
        "<answer>\nShe has 54 apples.\n</answer> in 3 steps",
        r"<answer>The answer is \boxed{54}.</answer>",
        "The answer is 54 after 3 days.",
        "THE ANSWER IS: 54. That took 3 steps.",
        "The answer to question 3 is 54, in 3 steps.",
        "**Final Answer:** 54 (in 3 steps)",
        "#### Final answer\n\n54\n\nChecked in 3 ways.",
        "The final answer is\n\\[\n54\n\\]\nin 3 steps",
        "Final Answer: The final answer is $54$. I hope it is correct.",
        "Answer: 54\nExplanation: 18 * 3",
        "Answer: 16 + 2 = 18 eggs. Then 18 * 3 = 54.",
        "The answer is 18 * 3 = 54. That took 3 steps.",
        "She has **54** apples after 3 days.",
        "**Step 1:** take **18**.\n**Step 2:** 18 * 3 = 54",
        "#### 3. Multiply\nThat gives 54.",
        "It is 54. I hope the answer is helpful!",
        "答案是54。共3步",
        r"\boxed{3}. Wait, that is wrong. \boxed{54}",
        r"\boxed{3}. Wait, that is wrong. The final answer is 54.",
        "The answer is 54!",
    ];
    let unpaid = [
        r"\boxed{3} after 54 days",
        r"54, so \boxed{}",
        "#### 3\n54",
        "The answer is 3 after 54 days.",
        "I tried 54, but the answer is unknown.",
    ];
    auto("54", &paid, &unpaid);
}

#[test]
fn a_files_answer_is_found_the_same_way() {
    for answer in [
        "9 * 8 = <<9*8=72>>72\n#### 72",
        r"From 9 and 8 we get $\boxed{72}$ in 2 steps.",
        "<think>7</think><answer>72</answer>",
        "9 times 8. The answer is 72.",
        "$72$",
        "072",
        "x = 72",
        "72 apples",
        r#"["seventy-two", "72"]"#,
    ] {
        auto(answer, &["72", r"\boxed{72}"], &["9", "2"]);
    }
    for rule in RULES {
        assert_rewards(rule, false, "9 * 8 = 72\n#### 72", &["72"], &["8"]);
    }
    auto(r#"["4","four"]"#, &["4", "Four."], &["5", "five"]);
    auto("[1, 2]", &["[1,2]"], &["1", "2", "(1, 2)"]);
}

#[test]
fn thinking_is_ignored() {
    for rule in RULES {
        let paid = ["<think>6?</think>5", "6? No.</think>\n5", "5<think>or 6"];
        let unpaid = [
            "<think>maybe 5</think>I do not know",
            r"\boxed{5}</think>I do not know",
            r"<think>\boxed{5}",
        ];
        assert_rewards(rule, false, "5", &paid, &unpaid);
        assert_eq!(rule.judge("2 + 3? <think>\n", "5", "5", false).reward, 0.0);
    }
    auto("Paris", &["<think>hm</think>Paris"], &["<think>Paris</think>"]);
}

#[test]
fn numbers_are_compared_by_value() {
    auto(
        "1000.5",
        &["It costs $1,000.50.", "1.0005E+03", r"\boxed{1\,000.5}", "2001/2"],
        &["1000"],
    );
    auto("3/8", &[".375", "⅜", r"\boxed{\dfrac38}", "37.5%", "3 / 8"], &["0.38", "3", "8", "8/3"]);
    auto("2.5", &[r"\boxed{2\frac{1}{2}}", "2 1/2 cups", "2½", "2 and a half"], &["1/2", "2"]);
    auto(
        "-1/2",
        &[r"\boxed{-\frac12}", r"\boxed{\frac{1}{-2}}", r"\boxed{- \frac{1}{2}}"],
        &["1/2"],
    );
    auto(
        "-7",
        &["–7", "-€7", "$-7", "x = −7", "It is negative 7.", "It is minus 7."],
        &["7", "3-7"],
    );
    auto("2e-5", &[r"\boxed{2 \times 10^{-5}}", "0.00002", "2 × 10⁻⁵"], &["2", "-5", "2e5"]);
    auto("2500000", &["2.5 million", "$2,500,000", "2 500 000"], &["2.5", "2.5 billion"]);
    auto("1/3", &[r"\boxed{\frac{1}{3} \approx 0.33}", "2/6"], &["0.333333333333", "1/0"]);
    auto("１５", &["It is 15", "共有15个"], &["5"]);
    auto("1969", &["It was on July 20, 1969."], &["1968, 1969"]);
    auto("0", &["-0.0", "0/5"], &["0/0"]);
    let long = "123456789012345678901234567890123456789012345";
    auto(long, &[&format!("{long}0/10")], &[&long.replace("45", "46")]);
}

#[test]
fn percentages_and_units_must_not_conflict() {
    auto("53%", &["53", "0.53", "53 percent", r"\boxed{53\%}"], &["0.53%", "5300"]);
    auto("0.5", &["50%"], &["0.5%", "50"]);
    auto("5 cm", &["5", "5cm", "5 centimetres", r"\boxed{5\text{ cm}}"], &["5 m", "5 cm²"]);
    auto("5 square feet", &["5 ft^2", r"\boxed{5 \text{ ft}^2}", "5 sq ft"], &["5 feet"]);
    auto("$5", &["5 dollars", r"\boxed{\$5.00}"], &["€5", "5 cents"]);
    auto(r"60^\circ", &["60", "60°", "60 degrees"], &["60 radians"]);
    auto("60", &["60 km/h", "60 mph", r"\boxed{60\,\mathrm{m/s^2}}", "$60 a day", "60°C"], &[]);
    auto("4 July", &["4 july"], &["4", "4 March"]);
}

#[test]
fn a_piece_of_an_expression_earns_nothing() {
    for piece in [
        "5x",
        "x5",
        "5 + x",
        "x - 5",
        "x+5",
        "2^5",
        "5^2",
        "5²",
        "√5",
        "sqrt(5)",
        r"\sqrt{5}",
        "5π",
        r"5\sqrt{2}",
        r"5 \pi",
        "5/x",
        r"\frac{x}{5}",
        r"\frac{5}{\sqrt{2}}",
        "4:5",
        "5:30",
        "2e-5",
        "H5O",
        "5i",
        "5ab",
        "x > 5",
        r"x \le 5",
        r"\log 5",
        "f(5)",
        "5(x+1)",
        "(5, 6)",
        "(4, 5)",
        r"[5, \infty)",
        r"(-\infty, 5]",
        r"\pm 5",
        "1.2.5",
        "3/4/5",
        "2 * 5",
        "3 times 5",
        "4-5",
        "5 squared",
        "5 million",
        "x_5",
        "5_{8}",
        r"5.\overline{3}",
        r"\binom{5}{2}",
        "less than 5",
        "the square root of 5",
        "-5",
        r"x \neq 5",
    ] {
        let replies =
            [piece.into(), format!(r"\boxed{{{piece}}}"), format!("The answer is {piece}.")];
        auto("5", &[], &replies.each_ref().map(String::as_str));
    }
    auto("5", &[r"\boxed{2 + 3 = 5}", r"\boxed{f(2) = 5}"], &[r"\boxed{5!}", r"\boxed{x + y = 5}"]);
}

#[test]
fn a_box_within_an_expression_earns_nothing() {
    let unpaid =
        [r"\boxed{5}\sqrt{2}", r"\frac{\boxed{5}}{2}", r"-\boxed{5}", "The answer is $5!$"];
    auto("5", &[r"\boxed{5}^\circ", r"2 + 3 = \boxed{5}"], &unpaid);
}

#[test]
fn guesses_and_denials_earn_nothing() {
    let unpaid = [
        "6 or 7",
        "I guess 5, 6, 7 apples are left.",
        "It could be 6, but it might be 7.",
        "The answer is 7 - no wait, 8",
        "Answer: $7,8$",
        r"It is \boxed{6} or it could be \boxed{7}",
        "5, 6, 7",
        "5 6 7",
        "5\n6\n7",
        "Is it 6? 7?",
        "It could be 6 or it could be 7.",
        "between 6 and 7",
        "x = 6 or x = 7",
        "The answer is 7 or 8.",
        "The answer is 7, 8, 9.",
        "The answer is 7 (or 8).",
        "The answer is 7. Or maybe 8.",
        "The answer is 6. The answer is 7.",
        r"\boxed{6} or \boxed{7}",
        r"\boxed{6}, \boxed{7}",
        r"\boxed{7} or 8",
        r"6 or \boxed{7}",
        r"\boxed{7, 8}",
        r"\boxed{x = 6, y = 7}",
        "<answer>6</answer><answer>7</answer>",
        "#### 6\n#### 7",
        "**6** or **7**",
        "It is not 7.",
        "It can't be 7",
        "The answer is not 7.",
        "The answer isn't 7.",
        r"The answer is not \boxed{7}.",
        "I don't think the answer is 7.",
        "7 is wrong.",
        "7 is not the answer.",
    ];
    let paid = [
        "It is 7, not 8.",
        "It costs US$7.",
        "The answer is 7, not 8.",
        "The answer is not 8. It is 7.",
        "The answer is 7 or 14/2.",
        r"\boxed{7} \boxed{7.0}",
        "On day 5, 7 apples are left.",
        "3 + 4 = 7.",
        "The answer is 7 because 3 + 4 is not 8.",
        "The answer is 7, and 3 are left over.",
        "- 3 red\n- 4 blue\n- 7 in all",
    ];
    auto("7", &paid, &unpaid);
}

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
        "I choose option B.",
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
fn other_mathematics_is_compared_as_normalised_text() {
    let paid = [
        r"\boxed{\dfrac{\sqrt3}{2}}",
        "√3/2",
        "sqrt(3)/2",
        r"\boxed{x=\frac{\sqrt{3}}{2}\text{ cm}}",
    ];
    auto(r"\frac{\sqrt{3}}{2}", &paid, &[r"\boxed{\sqrt{\frac{3}{2}}}", "3/2", "2"]);
    auto("x^2+2x", &[r"\boxed{x^{2} + 2 \cdot x}", "x² + 2x"], &[r"\boxed{x^{2+2x}}", "x^2"]);
    auto(r"\left(\frac12, 100\right]", &["(0.5,100]"], &["(0.5, 100)", "(100, 0.5]"]);
    auto("1, 2", &[r"\boxed{1} and \boxed{2}", "1 and 2"], &["12", "2", "1, 2, 3"]);
    auto(
        r"\frac{2\pi}{3}",
        &[r"So we get $\frac{2}{3}\pi$."],
        &[r"\frac{2}{3\pi}", r"not $2\pi/3$"],
    );
    auto("2√3", &["Then x = √12 = 2√3 cm."], &["We get 1 + 2√3", "√2 or 2√3", "√2, 2√3"]);
    auto(r"\{1, 2\}", &[r"\boxed{\{2,1\}}"], &[r"\{1, 1\}", r"\{1, 2, 3\}"]);
    auto(r"[3, \infty)", &[r"$x \in [3,+\infty)$"], &[r"(3, \infty)"]);
    auto("y = 2x", &["2x", "y=2x"], &["z = 2x"]);
    auto(r"\frac{1}{2x}", &["1/(2x)"], &[r"\frac{1}{2}x"]);
    auto(r"2\pi", &["2π", "2 pi", r"The answer is $2\pi \approx 6.28$."], &["2"]);
    auto(r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}", &[r"\begin{bmatrix}1\\2\end{bmatrix}"], &["12"]);
}

#[test]
fn fields_titles_and_box_tokens_are_marks() {
    let paid = [
        r#"{"answer": "54", "confidence": 0.9}"#,
        r#"{"final_answer": 54, "steps": 3}"#,
        "## Answer\n54 eggs\n\n## Check\n54 / 3 = 18",
        "## Answer\n18 eggs are laid each day.\nThat makes 54.",
        "**Answer**\n1. Multiply\nThat makes 54.",
        r#"\boxed{54} from `return {"answer": total}`"#,
        "## Answer\n18 eggs daily\nTotal: 54",
        "<|begin_of_box|>54<|end_of_box|> in 3 steps",
        r"\boxed{54}. I put it in \boxed{} as asked.",
        r"\boxed{\textbf{(C) } 54}",
    ];
    let unpaid =
        [r#"{"answer": 3, "steps": 54}"#, r#"{"answer": [54, 55]}"#, r"\boxed{(A) 3 (B) 54}"];
    auto("54", &paid, &unpaid);
    auto(
        "C",
        &["I'll go with C.", "Statement C is the best answer."],
        &["Take it with C.", "I would not go with C."],
    );
    assert_rewards(Reward::Auto, true, "54", &[r#"{"answer": 54, "st"#], &[r#"{"answer": 54"#]);
}

#[test]
fn what_was_given_is_not_the_result() {
    let paid = [
        "She has 60 cups after 4 days.",
        "She needs **60** cups for the **9** days.",
        "Answer: she makes $60 by selling 9 eggs.",
        "She has 60 cups in 4 days.",
        "<answer>She has 60 cups in 4 days.</answer>",
        "She has 60 cups (15 a day for 4 days).",
        "The total is 60, since she gets 15 a day.",
        "She has 15 (5 of each). Then she has 60.",
        "She has 15 because 5 broke, so she ends with 60.",
        "She buys 3 pens for $60.",
        "She buys 9 pens for $60.",
    ];
    auto(
        "60",
        &paid,
        &[
            "She has 60 cups and sells 4.",
            "The answer is at least 60.",
            "A) 50\nB) 60",
            "It is 60 (or 50).",
            "<answer>Either 50 or 60</answer>",
        ],
    );
    auto("4", &["With 60 cups each child gets 4."], &["She has 60 cups after 4 days."]);

    let reward = |question| Reward::Auto.judge(question, "7", r"\boxed{m+n=7}", false).reward;
    assert_eq!(reward("Find $m + n$."), 1.0);
    assert_eq!(reward("The sum is $m + n = 7$. Find $m$."), 0.0);
}

#[test]
fn numbers_have_rarer_spellings() {
    auto(
        "1/6",
        &[r"\boxed{1 \over 6}", r"So ${1 \over 6}$.", r"0.1\overline{6}"],
        &[r"0.\overline{16}"],
    );
    auto(r"\frac{x+1}{2}", &[r"\boxed{{x+1 \over 2}}"], &[r"\boxed{x+{1 \over 2}}"]);
    auto(
        "3",
        &["The answer is three.", "There are three cats."],
        &["three hundred", "three or four", "three four", "twenty-three"],
    );
    auto("21", &[r"\boxed{\text{twenty-one}}"], &["twenty"]);
    auto("1", &["One."], &["One moment.", "No one", "The answer is one of them."]);
}

#[test]
fn a_formula_may_be_named() {
    auto("x^2+1", &[r"\boxed{f(x) = x^2 + 1}"], &[r"\boxed{y(y+1) = x^2 + 1}"]);
    auto("(3, 4)", &[r"\boxed{(x, y) = (3, 4)}"], &[r"\boxed{(x, y) = (4, 3)}"]);
    auto("2n", &[r"\boxed{a_n = 2n}"], &[]);
    auto(
        "-2, 5",
        &[r"\boxed{x = -2, x = 5}", r"\boxed{x=-2 \text{ or } x=5}"],
        &[r"\boxed{x = -2, y = 5}"],
    );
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
    ];
    let unpaid = [
        "Paris (Lyon)",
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
}

#[test]
fn a_reply_that_was_cut_short_needs_a_complete_mark() {
    let paid = [
        r"\boxed{3} and now",
        "#### 3\nNext",
        "The answer is 3. To see why, take 32",
        "<answer>3</answer>",
    ];
    let unpaid = [
        "32 bolts of fiber for 3 bolts of",
        "so **3** bolts of",
        r"\boxed{3",
        "#### 3",
        "<answer>3",
        "The answer is 3",
        "The answer is 3.",
        "Answer: take 3 bolts. Then",
    ];
    assert_rewards(Reward::Auto, true, "3", &paid, &unpaid);
    assert_rewards(Reward::OnlyNumber, true, "7", &["3 + 4 = 7\n\nSo the", "3 + 4 = 7\n7 +"], &[]);
}

#[test]
fn the_simple_rules_read_whole_numbers() {
    for rule in [Reward::LastNumber, Reward::OnlyNumber] {
        let paid = ["7", "3 + 4 = 7.", "3+4=7", "It is 7, yes: 7.0", "**7**", "7!", "- 7", "7eggs"];
        let unpaid = [
            "7 8 9", "17", "7.5", "-7", "−7", "–7", "-$7", "-€7", "3/7", ".7", "2e-7", "4:7",
            "H7O", "3^7", "3 + 4", "", "seven",
        ];
        assert_rewards(rule, false, "7", &paid, &unpaid);
    }
    assert_rewards(Reward::OnlyNumber, false, "7", &[], &["5 6 7", "6,7", "2 + 5, so 7"]);
    assert_rewards(Reward::LastNumber, false, "7", &["2 + 5, so 7", "5-7"], &["7 or 8"]);
    assert_rewards(Reward::Exact, false, "Paris", &[" paris.\n"], &["It is Paris"]);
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
fn time_grows_with_the_length_alone() {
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
    let seconds = |reply: &str| {
        let start = Instant::now();
        for answer in ["1", "A", "x+1"] {
            Reward::Auto.judge("", answer, reply, false);
        }
        start.elapsed().as_secs_f64()
    };
    for piece in pieces {
        // The least of several tries, because other tests share the processor.
        let is_linear = |_| seconds(&piece.repeat(3200)) < 64.0 * seconds(&piece.repeat(200));
        assert!((0..5).any(is_linear), "{piece:?}");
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
