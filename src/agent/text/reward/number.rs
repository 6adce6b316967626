//! Exact numbers: a decimal of any length over a small denominator.

/// `digits` × 10^`exponent` ÷ `denominator`.
#[derive(Clone, Debug)]
pub(super) struct Number {
    is_negative: bool,
    /// From 0 to 9, the most significant first, with no zero at either end. Zero has none.
    digits: Vec<u8>,
    exponent: i64,
    denominator: u64,
}

impl Number {
    /// The number whose ASCII digits, read as a whole number, are multiplied by 10^`exponent`.
    /// Other bytes are separators.
    pub(super) fn decimal(spelling: &str, exponent: i64) -> Self {
        let digits = spelling.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0');
        Self::trimmed(digits.collect(), exponent)
    }

    fn trimmed(mut digits: Vec<u8>, mut exponent: i64) -> Self {
        while digits.pop_if(|digit| *digit == 0).is_some() {
            exponent += 1;
        }
        let zeros = digits.iter().take_while(|&&digit| digit == 0).count();
        digits.drain(..zeros);
        Self { is_negative: false, digits, exponent, denominator: 1 }
    }

    pub(super) fn negated_if(self, has_minus: bool) -> Self {
        Self { is_negative: self.is_negative != has_minus, ..self }
    }

    /// Times 10^`power`.
    pub(super) fn shifted(self, power: i32) -> Self {
        Self { exponent: self.exponent + i64::from(power), ..self }
    }

    /// `None` for a division by zero, or by more digits than fit in 64 bits.
    pub(super) fn over(&self, divisor: &Self) -> Option<Self> {
        let denominator = divisor.significand().filter(|&it| it > 0)?;
        let numerator = self.times(divisor.denominator);
        Some(Self {
            is_negative: self.is_negative != divisor.is_negative,
            exponent: numerator.exponent - divisor.exponent,
            denominator: self.denominator.checked_mul(denominator)?,
            ..numerator
        })
    }

    /// A whole number and a proper fraction, as in 2 1/2. None of the three has a sign.
    pub(super) fn mixed(whole: &Self, numerator: &Self, denominator: &Self) -> Option<Self> {
        let part = numerator.whole_magnitude()?;
        let parts = denominator.whole_magnitude().filter(|&parts| part < parts)?;
        let total = u128::from(whole.whole_magnitude()?) * u128::from(parts) + u128::from(part);
        Self::decimal(&total.to_string(), 0).over(denominator)
    }

    /// The value, if it is a whole number whose magnitude fits.
    pub(super) fn integer(&self) -> Option<i32> {
        let magnitude = i32::try_from(self.whole_magnitude()?).ok()?;
        Some(if self.is_negative { -magnitude } else { magnitude })
    }

    fn whole_magnitude(&self) -> Option<u64> {
        let scale = 10u64.checked_pow(self.exponent.try_into().ok()?)?;
        self.significand()?.checked_mul(scale).filter(|_| self.denominator == 1)
    }

    /// Whether it lies strictly between -1 and 1, and is not 0.
    pub(super) fn is_proper_fraction(&self) -> bool {
        let denominator = Self::decimal(&self.denominator.to_string(), 0);
        let places = |it: &Self| it.digits.len() as i64 + it.exponent;
        !self.digits.is_empty()
            && (places(self), &self.digits) < (places(&denominator), &denominator.digits)
    }

    fn significand(&self) -> Option<u64> {
        self.digits.iter().try_fold(0u64, |sum, &it| sum.checked_mul(10)?.checked_add(it.into()))
    }

    /// The numerator's magnitude times `factor`.
    fn times(&self, factor: u64) -> Self {
        let mut product = Vec::new();
        let mut carry = 0u128;
        let mut digits = self.digits.iter().rev().peekable();
        while digits.peek().is_some() || carry > 0 {
            carry += u128::from(*digits.next().unwrap_or(&0)) * u128::from(factor);
            product.push((carry % 10) as u8);
            carry /= 10;
        }
        product.reverse();
        Self::trimmed(product, self.exponent)
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        // A factor of 64 bits adds at most 20 digits, and turns at most 64 into final zeros. So a
        // huge number is not multiplied out for each small one that it is compared with.
        if self.digits.len().abs_diff(other.digits.len()) > 20 + 64 {
            return false;
        }
        let left = self.times(other.denominator);
        let right = other.times(self.denominator);
        let has_same_scale =
            left.exponent == right.exponent && self.is_negative == other.is_negative;
        left.digits == right.digits && (left.digits.is_empty() || has_same_scale)
    }
}
