//! The fields of ONNX's protobuf messages that opcheck reads. Decoding skips all others.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Model {
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Opset {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Node>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<TensorHeader>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "4")]
    pub op: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub float: f32,
    #[prost(int64, tag = "3")]
    pub int: i64,
    #[prost(bytes = "vec", tag = "4")]
    pub string: Vec<u8>,
    #[prost(message, optional, tag = "5")]
    pub tensor: Option<TensorHeader>,
    #[prost(message, optional, tag = "6")]
    pub graph: Option<Graph>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "9")]
    pub strings: Vec<Vec<u8>>,
    /// Which of the fields above holds the value.
    #[prost(int32, tag = "20")]
    pub kind: i32,
}

/// `ValueInfoProto`.
#[derive(Clone, PartialEq, Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub kind: Option<Type>,
}

/// `TypeProto`. With none of these fields set, it is a map, a sparse tensor or an opaque value.
#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorType>,
    #[prost(message, optional, boxed, tag = "4")]
    pub sequence: Option<Box<ItemType>>,
    #[prost(message, optional, boxed, tag = "9")]
    pub optional: Option<Box<ItemType>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub element: i32,
}

/// `TypeProto.Sequence`, and `TypeProto.Optional` too.
#[derive(Clone, PartialEq, Message)]
pub struct ItemType {
    #[prost(message, optional, tag = "1")]
    pub item: Option<Type>,
}

/// A `TensorProto` without its elements, which in a model's weights may be gigabytes.
#[derive(Clone, PartialEq, Message)]
pub struct TensorHeader {
    #[prost(int32, tag = "2")]
    pub element: i32,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bool, tag = "14")]
    pub external: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub element: i32,
    #[prost(float, repeated, tag = "4")]
    pub floats: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub int32s: Vec<i32>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub strings: Vec<Vec<u8>>,
    #[prost(int64, repeated, tag = "7")]
    pub int64s: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "vec", optional, tag = "9")]
    pub raw: Option<Vec<u8>>,
    #[prost(double, repeated, tag = "10")]
    pub doubles: Vec<f64>,
    #[prost(uint64, repeated, tag = "11")]
    pub uint64s: Vec<u64>,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<KeyValue>,
    #[prost(bool, tag = "14")]
    pub external: bool,
}

/// `StringStringEntryProto`.
#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// `SequenceProto`, and `OptionalProto` too: that has the same tags, and at most one item.
#[derive(Clone, PartialEq, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "3")]
    pub tensors: Vec<Tensor>,
    #[prost(message, repeated, tag = "5")]
    pub sequences: Vec<Container>,
    #[prost(message, repeated, tag = "7")]
    pub optionals: Vec<Container>,
}

impl Model {
    /// Every node, with those of subgraphs and of the model's own functions.
    pub fn nodes(&self) -> Vec<&Node> {
        let mut nodes = Vec::new();
        if let Some(graph) = &self.graph {
            nodes.extend(&graph.nodes);
        }
        for function in &self.functions {
            nodes.extend(&function.nodes);
        }
        // The list grows as it is walked, so it reaches subgraphs at any depth.
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            nodes.extend(node.subgraphs().flat_map(|graph| &graph.nodes));
            next += 1;
        }
        nodes
    }

    /// Whether some of its tensors lie in files beside it.
    pub fn has_external_data(&self) -> bool {
        let graph = self.graph.as_ref();
        let nodes = self.nodes();
        let mut attributes = nodes.iter().flat_map(|node| &node.attributes);
        graph.is_some_and(Graph::has_external_weights)
            || attributes.any(Attribute::has_external_data)
    }
}

impl Attribute {
    fn has_external_data(&self) -> bool {
        let tensor = self.tensor.as_ref();
        let subgraph = self.graph.as_ref();
        tensor.is_some_and(|tensor| tensor.external)
            || subgraph.is_some_and(Graph::has_external_weights)
    }
}

impl Graph {
    /// The inputs that a caller must feed. Old models list their weights as inputs too.
    pub fn free_inputs(&self) -> Vec<&ValueInfo> {
        let is_weight = |name: &str| self.initializers.iter().any(|weight| weight.name == name);
        self.inputs
            .iter()
            .filter(|input| !is_weight(&input.name))
            .collect()
    }

    pub fn free_inputs_and_outputs(&self) -> Vec<&ValueInfo> {
        let mut values = self.free_inputs();
        values.extend(&self.outputs);
        values
    }

    fn has_external_weights(&self) -> bool {
        self.initializers.iter().any(|weight| weight.external)
    }
}

impl Node {
    fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes
            .iter()
            .filter_map(|attribute| attribute.graph.as_ref())
    }
}

impl Type {
    /// The code of the element type of the tensors in it, if that is what it holds.
    pub fn element(&self) -> Option<i32> {
        match self.sequence.as_ref().or(self.optional.as_ref()) {
            Some(container) => container.item.as_ref()?.element(),
            None => Some(self.tensor.as_ref()?.element),
        }
    }
}
