//! Integer arithmetic with `+ - * / // **` and brackets.

use super::error::{Span, SpecError};
use super::scalar;

/// Text of this many bytes or more is not arithmetic. That bounds the depth of the recursion.
const TOO_LONG: usize = 1000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ArithmeticError {
    #[error("{a} {operator} {b} is not a whole number")]
    Remainder {
        a: i128,
        operator: &'static str,
        b: i128,
    },
    #[error("{a} {operator} {b} overflows")]
    Overflow {
        a: i128,
        operator: &'static str,
        b: i128,
    },
}

impl ArithmeticError {
    /// The mistake of having written this arithmetic at `span`.
    pub fn at(&self, span: Span) -> SpecError {
        let fix = match self {
            Self::Remainder { .. } => "choose values that divide, or `exclude` this combination",
            Self::Overflow { .. } => "use smaller numbers",
        };
        SpecError::new(span, self.to_string(), fix)
    }
}

type Number = Result<i128, ArithmeticError>;

/// The value of `text`, or `None` if it is not arithmetic.
pub fn evaluate(text: &str) -> Option<Number> {
    if text.len() >= TOO_LONG {
        return None;
    }
    let mut reader = Reader { rest: text };
    let value = reader.sum()?;
    reader.rest.trim().is_empty().then_some(value)
}

/// Its methods give `None` for text that is not arithmetic. They read on past an error, because
/// what follows may show that the text was never meant as arithmetic.
struct Reader<'a> {
    rest: &'a str,
}

impl Reader<'_> {
    /// Takes the first of `symbols` that comes next.
    fn take(&mut self, symbols: &[&'static str]) -> Option<&'static str> {
        let rest = self.rest.trim_start();
        let symbol = symbols.iter().find(|symbol| rest.starts_with(**symbol))?;
        self.rest = &rest[symbol.len()..];
        Some(symbol)
    }

    fn sum(&mut self) -> Option<Number> {
        self.chain(&["+", "-"], Self::product)
    }

    fn product(&mut self) -> Option<Number> {
        self.chain(&["*", "//", "/"], Self::factor)
    }

    /// Operands that `operators` join, from left to right.
    fn chain(
        &mut self,
        operators: &[&'static str],
        operand: fn(&mut Self) -> Option<Number>,
    ) -> Option<Number> {
        let mut value = operand(self)?;
        while let Some(operator) = self.take(operators) {
            let right = operand(self)?;
            value = value.and_then(|left| apply(left, operator, right?));
        }
        Some(value)
    }

    fn factor(&mut self) -> Option<Number> {
        if self.take(&["-"]).is_some() {
            let value = self.factor()?;
            return Some(value.and_then(|value| apply(0, "-", value)));
        }
        let base = self.operand()?;
        if self.take(&["**"]).is_none() {
            return Some(base);
        }
        let exponent = self.factor()?;
        Some(base.and_then(|base| apply(base, "**", exponent?)))
    }

    fn operand(&mut self) -> Option<Number> {
        if self.take(&["("]).is_some() {
            let value = self.sum()?;
            self.take(&[")"])?;
            return Some(value);
        }
        let rest = self.rest.trim_start();
        self.rest = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let number = scalar::natural(&rest[..rest.len() - self.rest.len()])?;
        Some(Ok(number))
    }
}

fn apply(a: i128, operator: &'static str, b: i128) -> Number {
    let is_whole = match operator {
        "/" => a.checked_rem(b) == Some(0),
        "//" => b != 0,
        "**" => b >= 0,
        _ => true,
    };
    if !is_whole {
        return Err(ArithmeticError::Remainder { a, operator, b });
    }
    let value = match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "**" => u32::try_from(b).ok().and_then(|b| a.checked_pow(b)),
        _ => floor_division(a, b),
    };
    value.ok_or(ArithmeticError::Overflow { a, operator, b })
}

fn floor_division(a: i128, b: i128) -> Option<i128> {
    let toward_zero = a.checked_div(b)?;
    let was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    Some(toward_zero - i128::from(was_rounded_up))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precedence_brackets_and_refusals() {
        assert_eq!(evaluate("2 + 3 * (4 - -2) / 9"), Some(Ok(4)));
        assert_eq!(evaluate("10 - 3 - 2"), Some(Ok(5)));
        assert_eq!(evaluate("-2**3**2 * 0x2 + 1_000"), Some(Ok(-24)));
        assert_eq!(evaluate("-7 // 2"), Some(Ok(-4)));
        assert!(matches!(evaluate("2**-1"), Some(Err(_))));
        assert!(matches!(evaluate("7 / 2"), Some(Err(_))));
        assert!(matches!(evaluate("7 / 0"), Some(Err(_))));
        assert_eq!(evaluate("2 x 2"), None);
        assert_eq!(evaluate("7 / 2 x"), None);
        assert_eq!(evaluate("(2"), None);
    }
}
