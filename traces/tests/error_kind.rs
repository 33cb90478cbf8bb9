use cuvet_traces::CudaErrorKind;

/// As the nvbit-model crate has them, with their codes in cuda.h.
const SHARED_NAMES: &str = "Success=0 InvalidValue=1 OutOfMemory=2 NotInitialized=3 Deinitialized=4 ProfilerDisabled=5
    ProfilerNotInitialized=6 ProfilerAlreadyStarted=7 ProfilerAlreadyStopped=8 NoDevice=100 InvalidDevice=101
    InvalidImage=200 InvalidContext=201 ContextAlreadyCurrent=202 MapFailed=205 UnmapFailed=206 ArrayIsMapped=207
    AlreadyMapped=208 NoBinaryForGpu=209 AlreadyAcquired=210 NotMapped=211 NotMappedAsArray=212 NotMappedAsPointer=213
    EccUncorrectable=214 UnsupportedLimit=215 ContextAlreadyInUse=216 PeerAccessUnsupported=217 InvalidPtx=218
    InvalidGraphicsContext=219 NvlinkUncorrectable=220 InvalidSource=300 FileNotFound=301
    SharedObjectSymbolNotFound=302 SharedObjectInitFailed=303 OperatingSystemError=304 InvalidHandle=400 NotFound=500
    NotReady=600 IllegalAddress=700 LaunchOutOfResources=701 LaunchTimeout=702 LaunchIncompatibleTexturing=703
    PeerAccessAlreadyEnabled=704 PeerAccessNotEnabled=705 PrimaryContextActive=708 ContextIsDestroyed=709
    AssertError=710 TooManyPeers=711 HostMemoryAlreadyRegistered=712 HostMemoryNotRegistered=713
    HardwareStackError=714 IllegalInstruction=715 MisalignedAddress=716 InvalidAddressSpace=717
    InvalidProgramCounter=718 LaunchFailed=719 NotPermitted=800 NotSupported=801 Unknown=999";

#[test]
fn names_are_those_of_nvbit_model() {
    for (name, code) in SHARED_NAMES.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        let kind = CudaErrorKind::from_code(code.parse().unwrap());
        assert_eq!(kind.to_string(), name);
        assert_eq!(serde_json::to_value(kind).unwrap(), name);
    }
    assert_eq!(serde_json::from_str::<CudaErrorKind>("\"InvalidSouce\"").unwrap(), CudaErrorKind::InvalidSource);
}

#[test]
fn every_code_keeps_its_number() {
    for code in (0..1100).chain([u32::MAX]) {
        let json = serde_json::to_string(&CudaErrorKind::from_code(code)).unwrap();
        assert_eq!(serde_json::from_str::<CudaErrorKind>(&json).unwrap().code(), code);
    }
    assert_eq!(CudaErrorKind::from_code(12345).to_string(), "Other(12345)");
}
