//! Integer arithmetic with `+ - * /` and brackets.

/// What is wrong, and the fix.
pub type Mistake = (String, &'static str);
type Number = Result<i128, Mistake>;

/// The value of `text`, or `None` if it is not arithmetic.
pub fn evaluate(text: &str) -> Option<Number> {
    let mut reader = Reader { rest: text };
    let value = (text.len() < 1000).then(|| reader.level(['+', '-']))??;
    reader.rest.trim().is_empty().then_some(value)
}

struct Reader<'a> {
    rest: &'a str,
}

impl Reader<'_> {
    fn take(&mut self, symbols: &[char]) -> Option<char> {
        let rest = self.rest.trim_start();
        let symbol = rest.chars().next().filter(|c| symbols.contains(c))?;
        self.rest = &rest[1..];
        Some(symbol)
    }

    /// A run of operands that these two operators join.
    fn level(&mut self, operators: [char; 2]) -> Option<Number> {
        let operand = |this: &mut Self| {
            if operators[0] == '+' {
                this.level(['*', '/'])
            } else {
                this.atom()
            }
        };
        let mut value = operand(self)?;
        while let Some(operator) = self.take(&operators) {
            let other = operand(self)?;
            value = value.and_then(|value| apply(operator, value, other?));
        }
        Some(value)
    }

    fn atom(&mut self) -> Option<Number> {
        match self.take(&['(', '-']) {
            Some('-') => Some(self.atom()?.and_then(|value| apply('-', 0, value))),
            Some(_) => self
                .level(['+', '-'])
                .filter(|_| self.take(&[')']).is_some()),
            None => {
                let rest = self.rest.trim_start();
                let end = rest
                    .find(|c: char| !c.is_ascii_digit())
                    .unwrap_or(rest.len());
                self.rest = &rest[end..];
                rest[..end].parse().ok().map(Ok)
            }
        }
    }
}

fn apply(operator: char, a: i128, b: i128) -> Number {
    let value = match operator {
        '+' => a.checked_add(b),
        '-' => a.checked_sub(b),
        '*' => a.checked_mul(b),
        _ if a.checked_rem(b) == Some(0) => a.checked_div(b),
        _ => {
            let fix = "choose values that divide, or `exclude` this combination";
            return Err((format!("{a} / {b} is not a whole number"), fix));
        }
    };
    value.ok_or_else(|| {
        (
            format!("{a} {operator} {b} overflows"),
            "use smaller numbers",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precedence_brackets_and_refusals() {
        assert_eq!(evaluate("2 + 3 * (4 - -2) / 9"), Some(Ok(4)));
        assert_eq!(evaluate("10 - 3 - 2"), Some(Ok(5)));
        assert!(matches!(evaluate("7 / 2"), Some(Err(_))));
        assert!(matches!(evaluate("7 / 0"), Some(Err(_))));
        assert_eq!(evaluate("2 x 2"), None);
        assert_eq!(evaluate("(2"), None);
    }
}
