//! Where the final answer is, in a reply and in a file.

use super::*;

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
        "【答案】54",
        "So there are 54 pens. That is my final answer — hope it helps!",
        "The answer is 54 and adding 5 gives 59.",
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
fn working_under_a_heading_is_not_its_answer() {
    let replies = [
        "Answer: 6 / 2 = 3 in May.\n9 + 3 = 12 in all.",
        "Answer: 3 in April and 9 in May, so 12 in all.",
        "Answer: 3 boxes hold 4 pens each. So there are 12 pens.",
        "Answer: 3 boxes of 4 make 12",
        "Answer — 12",
        "Answer:\n1. Tom has 3 boxes.\n2. So 3*4 = 12 pens.",
        "#### 1) Find the total\n3*4 = 12",
        "#### 3: A total\n3*4 = 12",
        "#### 3. $x$ first\n3*4 = 12",
        "#### 2.1 Total\n3*4 = 12",
        "Answer: 12 (3 times 4)\nThere are 3 boxes.",
        "The answer is 3 + 9, which equals 12.",
        "The answer is obtained by multiplying 4 by 3. That gives 12.",
    ];
    auto("12", &replies, &[]);
    for step in ["1", "3", "2.1"] {
        auto(step, &[], &replies);
    }
    let cut = ["Answer: 6 / 2 = 3 in May.\nThen she", "#### 3) Add them\n3*4 = 12\nAnd"];
    assert_rewards(Reward::Auto, true, "3", &["Answer: 3\nThen she"], &cut);
}

#[test]
fn an_aside_does_not_overrule_a_mark() {
    let replies = [
        r"\boxed{12}. A common wrong answer is 7.",
        r"\boxed{12}. My first answer was 7.",
        r"\boxed{12}. If Tom had 5 boxes, the answer would be 7.",
        r"\boxed{12}. The answer is 7 more than 5.",
        "If each box has 4, the answer would be 12.",
    ];
    auto("12", &replies, &[]);
    auto("7", &[], &replies);
}
