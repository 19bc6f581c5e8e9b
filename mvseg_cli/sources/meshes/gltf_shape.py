"""The parts of a glTF file's JSON that mvseg reads. A key must be declared here before the reader can see it."""

from typing_extensions import TypedDict


class _Data(TypedDict, total=False):
    bufferView: int
    byteOffset: int
    componentType: int


class _Sparse(TypedDict):
    count: int
    indices: _Data
    values: _Data


class _Accessor(_Data, total=False):
    count: int
    type: str
    normalized: bool
    sparse: _Sparse


class _BufferView(TypedDict, total=False):
    buffer: int
    byteOffset: int
    byteLength: int
    byteStride: int


class _BufferOrImage(TypedDict, total=False):
    uri: str
    bufferView: int


class _TextureTransform(TypedDict, total=False):
    texCoord: int
    offset: tuple[float, float]
    scale: tuple[float, float]
    rotation: float


class _TextureUseExtensions(TypedDict, total=False):
    KHR_texture_transform: _TextureTransform


class _TextureUse(TypedDict, total=False):
    index: int
    texCoord: int
    extensions: _TextureUseExtensions


class _Colors(TypedDict, total=False):
    baseColorFactor: list[float]
    baseColorTexture: _TextureUse | None
    diffuseFactor: list[float]
    diffuseTexture: _TextureUse | None


class _MaterialExtensions(TypedDict, total=False):
    KHR_materials_pbrSpecularGlossiness: _Colors
    KHR_materials_unlit: object


class _Material(TypedDict, total=False):
    name: str | None
    pbrMetallicRoughness: _Colors
    emissiveFactor: list[float]
    emissiveTexture: _TextureUse | None
    alphaMode: str
    alphaCutoff: float
    doubleSided: bool
    extensions: _MaterialExtensions


class _TextureSource(TypedDict, total=False):
    source: int


class _Texture(_TextureSource, total=False):
    sampler: int | None
    extensions: dict[str, _TextureSource]


class _Sampler(TypedDict, total=False):
    wrapS: int
    wrapT: int
    magFilter: int | None
    minFilter: int | None


class _Primitive(TypedDict, total=False):
    attributes: dict[str, int]
    indices: int
    material: int | None
    mode: int
    targets: list[dict[str, int]]


class _Mesh(TypedDict, total=False):
    name: str | None
    primitives: list[_Primitive]
    weights: list[float]


class _Instancing(TypedDict, total=False):
    attributes: dict[str, int]


class _Visibility(TypedDict, total=False):
    visible: bool


class _NodeExtensions(TypedDict, total=False):
    KHR_node_visibility: _Visibility
    EXT_mesh_gpu_instancing: _Instancing


class _Node(TypedDict, total=False):
    name: str | None
    mesh: int
    skin: int
    weights: list[float]
    children: list[int]
    matrix: list[float]
    translation: list[float]
    rotation: list[float]
    scale: list[float]
    extensions: _NodeExtensions


class _Skin(TypedDict, total=False):
    joints: list[int]
    inverseBindMatrices: int


class _Scene(TypedDict, total=False):
    nodes: list[int]


class Gltf(TypedDict, total=False):
    extensionsRequired: list[str]
    scene: int
    scenes: list[_Scene]
    nodes: list[_Node]
    meshes: list[_Mesh]
    skins: list[_Skin]
    materials: list[_Material]
    textures: list[_Texture]
    samplers: list[_Sampler]
    images: list[_BufferOrImage]
    accessors: list[_Accessor]
    bufferViews: list[_BufferView]
    buffers: list[_BufferOrImage]
