use serde_json::json;

use super::*;
use crate::work::Meter;

// Kubernetes 1.37.3 gives these verdicts on the device in `run`. `A` stands for its attributes, and `M` for its memory.
const TRUE: &str = r#"
    device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "gpu"
    A.ecc
    has(A.type)
    device.attributes['no.com'].size() == 0
    has(device.attributes.nope)
    device.attributes.size() == 2
    device.capacity['no.com'].size() == 0
    device.attributes.all(d, m, m.size() > 0)
    A.exists(k, v, k == 'index' && v == 3)
    A.?profile.orValue('x') == 'x'
    A.?type.orValue(A.profile) == 'gpu'
    A.?profile.or(A.?type).value() == 'gpu'
    A[?'index'].optMap(i, i + 1).orValue(0) == 4
    A.?index == optional.of(3)
    {?'a': A.?profile}.size() == 0
    optional.unwrap([optional.of(1), optional.none()]) == [1]
    [optional.of(1), optional.none()].unwrapOpt() == [1]
    cel.bind(a, A, a.index == 3 && a.ecc)
    cel.bind(a, 1, cel.bind(b, a + 1, cel.bind(a, b * 5, a + b == 12)))
    cel.bind(a, cel.bind(b, 2, b + 1), cel.bind(c, cel.bind(d, a, d + a), c == 6))
    cel.bind(x, 5, [1,2].all(x, x < 3) && x == 5)
    [1,2].map(x, cel.bind(y, x, [5].map(x, x + y)[0])) == [6,7]
    cel.bind(device, 1, device == 1)
    cel.bind(ip, 'a', ip.size() == 1)
    A.index < 3.5
    A.index >= 3u
    A.index in [3.0]
    A.index != '3'
    -A.index == -3
    type(A.index) == int
    type(M) == type(quantity('1'))
    string(1.5) == '1.5'
    dyn(1) == 1.0
    M.compareTo(quantity('40Gi')) == 0
    M != quantity('40G')
    M.isLessThan(quantity('1Ti'))
    M.add(M).asInteger() == 85899345920
    sign(M) == 1
    M.asApproximateFloat() > 4.2e10
    quantity('1k').asInteger() == 1000
    isQuantity('1.5Gi')
    dyn(M) != 1
    M in [quantity('40Gi')]
    A.driverVersion == semver('550.54.15')
    A.driverVersion.major() == 550 && A.driverVersion.minor() == 54 && A.driverVersion.patch() == 15
    A.firmware.isLessThan(semver('1.2.3'))
    A.firmware.compareTo(semver('1.2.3-9')) == 1
    semver('01.02.03', true) == semver('1.2.3')
    isSemver('1.2.3+01')
    A.productName.matches('(?i)a100|h100')
    A.productName.matches('^[[:upper:]]+ [^0-9]')
    A.productName.matches('(?P<unit>GB)')
    matches(A.type, 'g.u')
    A.productName.find('z') == ''
    A.productName.findAll('[0-9]+', 2).size() == 2
    'abc'.findAll('x*').size() == 4
    A.productName.split('-')[1] == 'SXM4'
    A.type.split('') == ['g','p','u']
    A.type.indexOf('u') == 2 && A.type.lastIndexOf('z') == -1
    A.type.indexOf('u', 3) == -1
    A.type.indexOf('u', 9) == -1
    A.type.replace('', '-', 2) == '-g-pu'
    ['a','b'].join('-') == 'a-b' && ['a','b'].join() == 'ab'
    '%.2f'.format([1.005]) == '1.00'
    strings.quote('a"') == '"a\\""'
    A.type < 'h'
    [1,2,2].isSorted()
    [1,2,3].sum() == 6 && [1.5,1.0].sum() == 2.5
    [1,2,1].indexOf(1) == 0 && [1,2,1].lastIndexOf(1) == 2 && [1].indexOf(5) == -1
    [1,2].includes(2)
    [1,1,2].distinct().reverse() == [2,1]
    ['bb','a'].sortBy(s, s.size()) == ['a','bb']
    lists.range(4).map(x, x * x) == [0,1,4,9]
    sets.contains([1,2,3],[2]) && sets.intersects([1],[1,2]) && !sets.equivalent([1],[1,2])
    [0,1].exists(x, 1 / x == 1)
    [5,6].transformList(i, x, i + x) == [5,7]
    [5,6].transformList(i, x, i > 0, x) == [6]
    {'a':1}.transformMap(k, v, v + 1) == {'a':2}
    [5,6].transformMap(i, v, v > 5, v) == {1:6}
    {'a':1}.transformMapEntry(k, v, {v:k}) == {1:'a'}
    cidr('10.0.0.0/8').containsIP(A.address)
    ip(A.address).family() == 4 && ip('::1').isLoopback()
    string(cidr('10.0.0.0/8')) == '10.0.0.0/8'
    A.`type` == 'gpu'
"#;
const FALSE: &str = r"
    A.profile == '1g' && false
    has(device.attributes['no.com'].x)
    A.?profile.optFlatMap(p, A.?type).hasValue()
    optional.ofNonZeroValue(A.minor).hasValue()
    optional.none().hasValue()
    A.index == '3'
    device.capacity['example.com'].share.isInteger()
    quantity('1e30').isInteger()
    isQuantity('1K')
    isQuantity('')
    1 == dyn(M)
    isSemver('v1', false)
    isSemver('1.2+b', true)
    isSemver('', true)
    isSemver('1.2.3-01')
    isSemver('1.2.3.4', true)
    A.type.lastIndexOf('g', 9) == 0
    ['b','a'].isSorted()
    A.type.includes('g')
    [1,2,3].existsOne(i, x, i == 0 || x == 3)
    [0,2].all(i, x, 1 / x == 1)
    isIP('1.2.3') || isCIDR('1.2.3.4')
    ip.isCanonical('2001:DB8::1')
";
const FAILING: &str = r"
    A.index
    device.attributes['no.com'].x == 1
    cel.bind(p, A.profile, p == 'y')
    A.index < '3'
    A.index + 1.0 == 4.0
    A.index / 0 == 1
    A.index * 9223372036854775807 > 0
    1u - 2u == 0u
    !A.type
    device.capacity['example.com'].share.asInteger() == 1
    dyn(M) == 1
    dyn(M) > dyn(M)
    A.driverVersion == '550.54.15'
    A.type.major() == 1
    A.firmware.isLessThan(M)
    A.productName.matches('(')
    A.index.matches('3')
    A.type.charAt(9) == ''
    [9223372036854775807,1].sum() > 0
    [1].filter(x, x > 1).min() == 0
    [1,2,3].slice(1,5) == [2]
    [1][1] == 1
    [1][-1] == 1
    [0,1].all(x, 1 / x == 1)
    {'a':1,'b':1}.transformMapEntry(k, v, {v:k}).size() == 1
    ip('x').family() == 4
    device.driver ==
    nope == 1
";

fn run(expression: &str) -> Result<bool, SelectorError> {
    let attributes: Vec<(Text, Attribute)> = serde_json::from_str(
        r#"[["type", {"string": "gpu"}], ["productName", {"string": "NVIDIA A100-SXM4-40GB"}],
            ["index", {"int": 3}], ["minor", {"int": 0}], ["ecc", {"bool": true}],
            ["driverVersion", {"version": "550.54.15"}], ["firmware", {"version": "1.2.3-rc.1+b7"}],
            ["uuid", {"string": "GPU-1234"}], ["architecture", {"string": "Ampere"}],
            ["address", {"string": "10.0.0.7"}], ["example.com/rack", {"int": 7}]]"#,
    )
    .unwrap();
    let capacity = vec![("memory", "40Gi".parse().unwrap()), ("example.com/share", "1500m".parse().unwrap())];
    let device =
        Subject { driver: "gpu.nvidia.com", attributes: &attributes, capacity, allows_multiple: false };
    Program::compile(expression)?.matches(&device)
}

fn error(expression: &str) -> String {
    run(expression).expect_err(expression).to_string()
}

fn nest(open: &str, core: &str, close: &str, times: usize) -> String {
    format!("{}{core}{}", open.repeat(times), close.repeat(times))
}

#[test]
fn verdicts_agree_with_kubernetes() {
    let (attributes, memory) = (regex::Regex::new(r"\bA\b").unwrap(), regex::Regex::new(r"\bM\b").unwrap());
    for (lines, verdict) in [(TRUE, Some(true)), (FALSE, Some(false)), (FAILING, None)] {
        for line in lines.trim().lines() {
            let expression = attributes.replace_all(line, "device.attributes['gpu.nvidia.com']");
            let outcome = run(&memory.replace_all(&expression, "device.capacity['gpu.nvidia.com'].memory"));
            assert_eq!(outcome.clone().ok(), verdict, "{line}: {outcome:?}");
        }
    }
}

#[test]
fn an_error_is_one_short_line() {
    for (expression, message) in [
        ("device.attributes[device.driver].profile == 'a'", "no such key: profile"),
        (r"device.attributes[device.driver]['a\nb']", "no such key: a b"),
        ("device.driver", "the result is not a bool"),
        ("isURL(device.driver)", "the function isURL is not supported"),
        ("format.dns1123Label() == 1", "the function format.dns1123Label is not supported"),
        ("device.driver.matches('(')", "regular expression: unclosed group"),
        ("device.driver.matches('(?u)a')", "regular expression: unrecognized flag"),
        ("device.driver.matches('(a{1000}){1000}')", "regular expression: too large"),
        ("1 + 'a", "syntax error at 1:5: unterminated string literal"),
        (&" ".repeat(10241), "the expression is longer than 10240 bytes"),
    ] {
        assert_eq!(error(expression), message);
    }
    assert_eq!(
        error("'é'.matches('é') && 'é'.matches('^.$')"),
        "matches: text that is not ASCII takes only a literal pattern"
    );
    assert_eq!(error(&format!("device['{}']", "é".repeat(999))).len(), MAX_ERROR_BYTES - 1);
}

#[test]
fn no_nesting_overflows_the_stack() {
    let shapes = [
        ("", "1", "+1"),
        ("", "1", " in 1"),
        ("", "''", ".trim()"),
        ("", "device", ".?a"),
        ("", "[1]", ".map(x,x)"),
        ("", "optional.none()", ".or(optional.none())"),
        ("false||false?1:", "1", ""),
        ("[", "1", "]"),
        ("{1:", "1", "}"),
        ("dyn(", "1", ")"),
        ("[1].all(x,", "true", ")"),
        ("cel.bind(a,", "1", ",a)"),
        ("cel.bind(a,dyn(dyn(a)),", "a", ")"),
        // An operator must not be hidden by what looks like an open string.
        ("", r"r'\'", "+1"),
        ("", "device.`a//`", "+1"),
        ("", "1 // '\n", "+1"),
    ];
    let check = move || {
        for (open, core, close) in shapes {
            // The last of these is the deepest that is evaluated.
            let accepted = (1..).map(|times| run(&nest(open, core, close, times)));
            assert!(
                accepted.take_while(|outcome| *outcome != Err(syntax::too_deep())).count() >= 5,
                "{open}{close}"
            );
            assert_eq!(
                run(&nest(open, core, close, 10_000 / (open.len() + close.len()))),
                Err(syntax::too_deep())
            );
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_long_list_of_alternatives_is_not_too_deep() {
    assert_eq!(run(&nest("device.driver.endsWith('((((') || ", "true", "", 250)), Ok(true));
}

#[test]
fn costly_expressions_stop_at_the_budget() {
    let text = format!("'{}'", "a".repeat(4000));
    for expression in [
        format!("[{text}]{} == []", ".map(a, a+a+a+a)".repeat(8)),
        format!("[[1]]{} == []", ".map(a, [a,a,a,a,a,a,a,a,a,a])".repeat(9)),
        format!("[1]{} == []", format!(".map(a, {})", nest("[", "a", "]", 12)).repeat(3)),
        format!("cel.bind(a, {text}, a.replace('', a)) == ''"),
        format!("lists.range(5000).map(n, '').join({text}) == ''"),
        format!("{text}.findAll('a*b|a') == []"),
        "lists.range(9223372036854775807) == []".into(),
        "lists.range(5000).distinct() == []".into(),
        "sets.equivalent(lists.range(5000), lists.range(5000))".into(),
        "lists.range(999).all(a, lists.range(999).all(b, true)) || true".into(),
        "lists.range(999).all(n, !'a'.matches(string(n)))".into(),
    ] {
        let meter = Meter::start();
        assert_eq!(error(&expression), "the expression costs too much");
        assert!(meter.spent() < 2 * budget::LIMIT as u64, "{expression}");
    }
}

#[test]
fn maps_iterate_in_the_order_of_their_keys() {
    assert_eq!(run("{'e':1,'b':1,'d':1,'a':1,'f':1,'c':1}.map(k, k).join() == 'abcdef'"), Ok(true));
}

#[test]
fn an_unknown_attribute_type_decodes_and_is_hidden() {
    for unknown in [json!({"ints": [1, 2]}), json!({"int": "1"}), json!({}), json!(null)] {
        let attributes = [("a".into(), serde_json::from_value(unknown).unwrap())];
        assert_eq!(attributes[0].1, Attribute::Other);
        let device =
            Subject { driver: "d", attributes: &attributes, capacity: Vec::new(), allows_multiple: true };
        assert_eq!(Program::compile("has(device.attributes['d'].a)").unwrap().matches(&device), Ok(false));
    }
}

#[test]
fn programs_can_be_shared_between_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<Program>();
}
