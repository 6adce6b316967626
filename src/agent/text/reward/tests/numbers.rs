//! Numbers, quantities and formulas.

use super::*;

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
fn what_follows_a_mark_belongs_to_its_number() {
    auto("0.25", &[r"$\boxed{25}\%$", "**25**%"], &[r"\boxed{25}"]);
    auto("53%", &[r"\boxed{53}\%", r"\boxed{0.53}"], &[r"\boxed{0.53}\%"]);
    auto("5000000", &[r"$\boxed{5}$ million", "**5** million"], &[]);
    auto("5 cm", &[r"\boxed{5} cm", r"\boxed{5} in all"], &[r"\boxed{5} m", r"\boxed{5\%}"]);
    auto(
        "5",
        &[r"\boxed{5} million", r"8 - 3 = \boxed{5}", "Total - **5**"],
        &[
            "**5** million",
            "**5**/8",
            r"2\times\boxed{5}",
            r"8 - \boxed{5}",
            r"$\boxed{5} \cdot 2$",
        ],
    );
}

#[test]
fn a_box_beside_a_function_a_variable_or_decimals_earns_nothing() {
    auto("5", &[r"\boxed{5}. 2 are left."], &[r"\log \boxed{5}", r"\boxed{5}x", r"\boxed{5}.5"]);
}

#[test]
fn a_piece_of_a_value_in_words_earns_nothing() {
    let pieces = ["The answer is 5 out of 8.", "It is 5 feet 8 inches.", "It is 5 remainder 8."];
    auto("5", &["The answer is 5 out of 8 pupils."], &pieces);
    auto("8", &[], &pieces);
    auto("1", &[], &["The answer is 1 in 6."]);
}

#[test]
fn letter_case_counts_where_it_tells_symbols_apart() {
    auto("2R+r", &[r"\boxed{2R + r}"], &[r"\boxed{2r+R}"]);
    auto("5 MW", &[r"\boxed{5 MW}"], &[r"\boxed{5 mW}"]);
    auto("3x + C", &[r"\boxed{3x + c}"], &[]);
}

#[test]
fn a_box_that_holds_part_of_a_value_earns_nothing() {
    let unpaid = [
        r"\boxed{5},000",
        r"**5**0",
        r"$2\boxed{5}$",
        r"$3.\boxed{5}$",
        r"\boxed{5}:30",
        r"$\pm\boxed{5}$",
        r"$\boxed{5}\frac{1}{2}$",
        r"$x_{\boxed{5}}$",
        r"$x - \boxed{5}$",
        r"$\boxed{5} + x$",
        r"$\boxed{5} - \sqrt{2}$",
        r"$\boxed{5}(x+1)$",
        r"(\boxed{5}, 6)",
        r"(4, \boxed{5})",
    ];
    let paid = [
        r"2 + 3 = 5.\boxed{5}",
        "Day 3 - **5**",
        "He earns **$5**/hr.",
        r"\boxed{5}\frac{\text{m}}{\text{s}}",
        "Total (3 boxes) - **5**",
        r"$\boxed{5}$ - I hope that helps",
        r"\boxed{5} (2 + 3)",
        r"So $f(x) \ge \boxed{5}$.",
    ];
    auto("5", &paid, &unpaid);
    auto("B", &["**B** - 42"], &[]);
}

#[test]
fn how_a_value_is_typeset_does_not_count() {
    for value in [
        r"\color{red}{12}",
        r"\textcolor{blue}{12}",
        r"\underline{12}",
        r"\mathsf{12}",
        r"\large 12",
        r"\bf 12",
        r"12\hspace{2mm}\text{pens}",
        r"12\,{\rm cm}",
        r"12^{\text{th}}",
        r"\textdollar 12",
        r"\nicefrac{24}{2}",
    ] {
        let reply = format!(r"\boxed{{{value}}}");
        auto("12", &[&reply], &[]);
        auto("2", &[], &[&reply]);
    }
    for (answer, same, other) in [
        (r"2\alpha+\beta", "2α + β", "2β + α"),
        (r"\emptyset", r"\varnothing", "0"),
        (r"\mathbb{R}", "ℝ", "ℚ"),
        ("|x|", r"\lvert x \rvert", "x"),
        (r"\binom{n}{2}", r"\dbinom{n}{2}", r"\frac{n}{2}"),
        (r"\sqrt[3]{2}", "∛2", "√2"),
        (r"1, 2, \ldots, n", r"1,2,\cdots,n", "1, 2, n"),
        ("4:30 p.m.", "It is 4:30 pm.", "It is 4:30 am."),
    ] {
        auto(answer, &[same], &[other]);
    }
}

#[test]
fn powers_of_ten_and_short_scales_are_values() {
    auto("100000", &[r"\boxed{10^{5}}", "$100k", "100'000"], &["10^5x", "10^5^2", "100k", "$100"]);
    auto("10^{-3}", &["0.001"], &["10", "-3", "10^3"]);
    auto("3/4", &["three quarters", "The answer is three-fourths."], &["three fifths"]);
    auto("4", &[], &["twenty-fifth"]);
}

#[test]
fn a_bound_or_a_multiple_of_a_number_earns_nothing() {
    for words in ["over 12", "below 12 cm", "up to 12", "12 or more", "half of 12", "twice 12"] {
        auto("12", &[], &[&format!("The answer is {words}."), &format!("It is {words}.")]);
    }
    auto("1969", &["It was in the second half of 1969."], &[]);
}

#[test]
fn a_number_under_another_name_is_another_answer() {
    let paid = ["5", r"\boxed{x = 5}", r"\boxed{x = a + b = 5}", "The answer is X = 5."];
    auto("x = 5", &paid, &[r"\boxed{y = 5}", "The answer is y = 5.", "So y = 5"]);
    auto("5", &[r"\boxed{y = 5}"], &[]);
}
