//! The hook table: every function that the driver exports, declared once.
//!
//! A `typed` line has the function's names and its signature, and then any of these:
//!
//! - its [`Traits`](super::Traits), in brackets;
//! - `is` and its [`Action`](super::Action), by which every layer treats it as one of that kind;
//! - `=>` and the `Op` that its arguments mean, in which `c` is the finished [`Call`](super::decode::Call). A launch,
//!   copy, memset or end of a context has its `Op` from its action.
//!
//! The others are recorded without arguments; `+ N` counts the words that one takes on the stack. The `obsolete` ones,
//! from before CUDA 3.2, handle memory, so one that succeeds leaves the trace incomplete.

/// Hands the table to the macro `$expand`. Each takes what its own layer of the shim needs.
#[rustfmt::skip]
macro_rules! hook_table { ($expand:ident) => { $expand! {
    typed(c) {
        // The resolver
        cuGetProcAddress(name: Text, out: Pointer<usize>, version: i32, flags: u64)
            [stackless] => resolve(c, name, out, version, flags)?;
        cuGetProcAddress_v2(name: Text, out: Pointer<usize>, version: i32, flags: u64, status: Any)
            [stackless] => resolve(c, name, out, version, flags)?;

        // Devices and contexts
        cuDeviceGetCount(out: Pointer<i32>) [stackless] => DeviceCount { count: c.output(out) };
        cuDeviceGet(out: Any, ordinal: i32) [stackless] => DeviceGet { ordinal };
        cuInit(flags: u32) => c.initialize();
        cuDeviceGetAttribute(out: Pointer<u32>, attribute: u32, device: i32);
        cuDeviceGetUuid | cuDeviceGetUuid_v2(out: Pointer<Uuid>, device: i32);
        cuCtxCreate | cuCtxCreate_v2 | cuGLCtxCreate | cuGLCtxCreate_v2(out: Out, flags: u32, device: i32)
            => ContextCreate { context: c.output(out), device, flags };
        cuCtxCreate_v3(out: Out, affinity: Any, count: i32, flags: u32, device: i32)
            => ContextCreate { context: c.output(out), device, flags };
        cuCtxCreate_v4(out: Out, options: Any, flags: u32, device: i32)
            => ContextCreate { context: c.output(out), device, flags };
        cuVDPAUCtxCreate | cuVDPAUCtxCreate_v2(out: Out, flags: u32, device: i32, vdpau: u32, resolver: Any)
            => ContextCreate { context: c.output(out), device, flags };
        cuCtxDestroy | cuCtxDestroy_v2(context: u64) is EndContext(Ending::Destroy(context));
        cuCtxAttach(out: Out, flags: u32);
        cuCtxDetach(context: u64) is EndContext(Ending::Detach(context));
        cuDevicePrimaryCtxGetState(device: i32, flags: Pointer<u32>, active: Pointer<i32>) [quick, repeats];
        cuDevicePrimaryCtxRetain(out: Out, device: i32) => PrimaryRetain { context: c.output(out), device };
        cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: i32) is EndContext(Ending::Release(device));
        cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: i32) is EndContext(Ending::Reset(device));
        cuCtxPushCurrent | cuCtxPushCurrent_v2(context: u64) [quick, stackless] => ContextPush { context };
        cuCtxPopCurrent | cuCtxPopCurrent_v2(out: Out) [quick, stackless] => ContextPop;
        cuCtxSetCurrent(context: u64) [quick, stackless] => ContextSet { context };
        cuCtxGetCurrent(out: Out) [quick, repeats] => ContextGet { context: c.output(out) };
        cuCtxGetDevice(out: Pointer<i32>) [quick, repeats] => ContextDevice { context: 0, device: c.output(out) };
        cuCtxGetDevice_v2(out: Pointer<i32>, context: u64) [quick, repeats]
            => ContextDevice { context, device: c.output(out) };
        cuCtxSynchronize() [waits] => ContextSynchronize { context: 0 };
        cuCtxSynchronize_v2(context: u64) [waits] => ContextSynchronize { context };
        cuCtxRecordEvent | cuGreenCtxRecordEvent(context: u64, event: u64) => ContextRecordEvent { context, event };
        cuCtxWaitEvent | cuGreenCtxWaitEvent(context: u64, event: u64) => ContextWaitEvent { context, event };
        cuCtxEnablePeerAccess(context: u64, flags: u32) => PeerAccess { context, enable: true };
        cuCtxDisablePeerAccess(context: u64) => PeerAccess { context, enable: false };
        cuGreenCtxCreate(out: Out, resources: Any, device: i32, flags: u32)
            => GreenContextCreate { green: c.output(out), device };
        cuCtxFromGreenCtx(out: Out, green: u64) => GreenContextConvert { green, context: c.output(out) };
        cuGreenCtxDestroy(green: u64) => GreenContextDestroy { green };

        // Allocations
        cuMemAlloc_v2(out: Out, bytes: u64) => c.alloc(out, bytes, Memory::Device, 0);
        cuMemAllocPitch_v2(out: Out, pitch: Out, width: u64, height: u64, element: u32)
            => c.alloc_pitched(out, pitch, [width, height]);
        cuMemAllocManaged(out: Out, bytes: u64, flags: u32) => c.alloc(out, bytes, Memory::Managed, flags);
        cuMemAllocHost_v2(out: Out, bytes: u64) => c.alloc(out, bytes, Memory::Pinned, 0);
        cuMemHostAlloc(out: Out, bytes: u64, flags: u32) => c.alloc(out, bytes, Memory::Pinned, flags);
        cuMemHostRegister | cuMemHostRegister_v2(address: u64, bytes: u64, flags: u32)
            => register(address, bytes, flags);
        cuMemHostGetDevicePointer_v2(out: Out, host: u64, flags: u32) => HostAlias { host, device: c.output(out) };
        cuMemAllocAsync | cuMemAllocAsync_ptsz(out: Out, bytes: u64, stream: u64)
            => c.alloc(out, bytes, Memory::StreamOrdered { stream: c.stream(stream), pool: 0 }, 0);
        cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz(out: Out, bytes: u64, pool: u64, stream: u64)
            => c.alloc(out, bytes, Memory::StreamOrdered { stream: c.stream(stream), pool }, 0);
        cuMemFree_v2(address: u64) [waits] => free(address, Release::Free);
        cuMemFreeHost(address: u64) [waits] => free(address, Release::FreeHost);
        cuMemHostUnregister(address: u64) [waits] => free(address, Release::Unregister);
        cuMemFreeAsync | cuMemFreeAsync_ptsz(address: u64, stream: u64)
            => Free { address, by: Release::Free, stream: Some(c.stream(stream)) };
        cuArrayCreate_v2(out: Out, shape: Pointer<ArrayShape<2>>) => c.array(out, shape)?;
        cuArray3DCreate_v2(out: Out, shape: Pointer<ArrayShape<3>>) => c.array(out, shape)?;
        cuMipmappedArrayCreate(out: Out, shape: Pointer<ArrayShape<3>>, levels: u32) => c.array(out, shape)?;
        cuArrayDestroy | cuMipmappedArrayDestroy(array: u64) => ArrayDestroy { array };
        cuMemGetInfo_v2(free: Out, total: Out);
        cuMemGetAddressRange_v2(start: Out, size: Out, address: u64);
        cuPointerGetAttribute(value: Pointer<c_void>, attribute: u32, address: u64);
        cuPointerGetAttributes(count: u32, attributes: Pointer<u32>, values: Pointer<Out>, address: u64);

        // Pools
        cuMemPoolCreate(out: Out, properties: Pointer<Properties>)
            => Pool { pool: c.output(out), location: c.input(properties)?.location() };
        cuDeviceGetDefaultMemPool | cuDeviceGetMemPool(out: Out, device: i32)
            => Pool { pool: c.output(out), location: Location::Device(device) };
        cuMemGetDefaultMemPool | cuMemGetMemPool(out: Out, place: Pointer<Where>, kind: u32)
            => Pool { pool: c.output(out), location: c.input(place)?.location(kind) };
        cuMemPoolImportFromShareableHandle(out: Out, shared: Any, kind: u32, flags: u64)
            => Pool { pool: c.output(out), location: Location::Unknown };
        cuMemPoolDestroy(pool: u64) => PoolDestroy { pool };
        cuMemPoolGetAttribute | cuMemPoolSetAttribute(pool: u64, attribute: u32, value: Out);
        cuMemPoolSetAccess(pool: u64, requests: Pointer<AccessRequest>, count: usize);

        // Virtual memory
        cuMemAddressReserve(out: Out, bytes: u64, alignment: u64, wish: u64, flags: u64)
            => AddressReserve { address: c.output(out), bytes };
        cuMemAddressFree(address: u64, bytes: u64) => AddressFree { address, bytes };
        cuMemCreate(out: Out, bytes: u64, properties: Pointer<Properties>, flags: u64)
            => PhysicalCreate { handle: c.output(out), bytes, location: c.input(properties)?.location() };
        cuMemImportFromShareableHandle(out: Out, shared: Any, kind: u32) => PhysicalImport { handle: c.output(out) };
        cuMulticastCreate(out: Out, properties: Any) => PhysicalImport { handle: c.output(out) };
        cuMemRetainAllocationHandle(out: Out, address: u64) => PhysicalRetain { handle: c.output(out), address };
        cuMemRelease(handle: u64) => PhysicalRelease { handle };
        cuMemMap(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64)
            => Map { address, bytes, handle, offset };
        cuMemUnmap(address: u64, bytes: u64) => Unmap { address, bytes };
        cuMemSetAccess(address: u64, bytes: u64, access: Pointer<AccessRequest>, count: u64)
            => SetAccess { address, bytes };
        cuMemGetAccess(out: Any, location: Any, address: u64);
        cuMemGetAllocationGranularity(out: Out, properties: Pointer<Properties>, option: u32);
        cuMemExportToShareableHandle(out: Pointer<i32>, handle: u64, kind: u32, flags: u64);

        // Other processes' and other APIs' memory
        cuIpcGetMemHandle(out: Pointer<IpcHandle>, address: u64) => IpcExport { address };
        cuIpcOpenMemHandle | cuIpcOpenMemHandle_v2(out: Out, handle: IpcHandle, flags: u32) => c.import(out, flags);
        cuIpcCloseMemHandle(address: u64) [waits] => free(address, Release::IpcClose);
        cuMemPoolExportPointer(out: Any, address: u64);
        cuMemPoolImportPointer(out: Out, pool: u64, shared: Any) => c.import(out, 0);
        cuExternalMemoryGetMappedBuffer(out: Out, memory: u64, offset_and_size: Pointer<OffsetAndSize>)
            => c.alloc(out, c.input(offset_and_size)?[1], Memory::Imported, 0);
        cuGraphicsResourceGetMappedPointer_v2(out: Out, bytes: Out, resource: u64)
            => c.alloc(out, c.output(bytes), Memory::Imported, 0);
        cuGLMapBufferObject_v2 | cuGLMapBufferObject_v2_ptds(out: Out, bytes: Out, buffer: u32)
            => c.alloc(out, c.output(bytes), Memory::Imported, 0);
        cuGLMapBufferObjectAsync_v2 | cuGLMapBufferObjectAsync_v2_ptsz(out: Out, bytes: Out, buffer: u32, stream: u64)
            => c.alloc(out, c.output(bytes), Memory::Imported, 0);

        // Copies
        cuMemcpy | cuMemcpy_ptds(dst: u64, src: u64, bytes: u64)
            is Copy(linear(untyped(dst), untyped(src), bytes, None));
        cuMemcpyAsync | cuMemcpyAsync_ptsz(dst: u64, src: u64, bytes: u64, stream: u64)
            [quick] is Copy(linear(untyped(dst), untyped(src), bytes, Some(stream)));
        cuMemcpyWithAttributesAsync | cuMemcpyWithAttributesAsync_ptsz(
            dst: u64, src: u64, bytes: u64, attributes: Any, stream: u64,
        ) is Copy(linear(untyped(dst), untyped(src), bytes, Some(stream)));
        cuMemcpyPeer | cuMemcpyPeer_ptds(dst: u64, dst_context: u64, src: u64, src_context: u64, bytes: u64)
            is Copy(linear(device(dst), device(src), bytes, None));
        cuMemcpyPeerAsync | cuMemcpyPeerAsync_ptsz(
            dst: u64, dst_context: u64, src: u64, src_context: u64, bytes: u64, stream: u64,
        ) is Copy(linear(device(dst), device(src), bytes, Some(stream)));
        cuMemcpyHtoD_v2 | cuMemcpyHtoD_v2_ptds(dst: u64, src: u64, bytes: u64)
            is Copy(linear(device(dst), host(src), bytes, None));
        cuMemcpyHtoDAsync_v2 | cuMemcpyHtoDAsync_v2_ptsz(dst: u64, src: u64, bytes: u64, stream: u64)
            [quick] is Copy(linear(device(dst), host(src), bytes, Some(stream)));
        cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds(dst: u64, src: u64, bytes: u64)
            is Copy(linear(host(dst), device(src), bytes, None));
        cuMemcpyDtoHAsync_v2 | cuMemcpyDtoHAsync_v2_ptsz(dst: u64, src: u64, bytes: u64, stream: u64)
            [quick] is Copy(linear(host(dst), device(src), bytes, Some(stream)));
        cuMemcpyDtoD_v2 | cuMemcpyDtoD_v2_ptds(dst: u64, src: u64, bytes: u64)
            is Copy(linear(device(dst), device(src), bytes, None));
        cuMemcpyDtoDAsync_v2 | cuMemcpyDtoDAsync_v2_ptsz(dst: u64, src: u64, bytes: u64, stream: u64)
            [quick] is Copy(linear(device(dst), device(src), bytes, Some(stream)));
        cuMemcpyDtoA_v2 | cuMemcpyDtoA_v2_ptds(dst: u64, dst_at: u64, src: u64, bytes: u64)
            is Copy(linear(array(dst, dst_at), device(src), bytes, None));
        cuMemcpyAtoD_v2 | cuMemcpyAtoD_v2_ptds(dst: u64, src: u64, src_at: u64, bytes: u64)
            is Copy(linear(device(dst), array(src, src_at), bytes, None));
        cuMemcpyHtoA_v2 | cuMemcpyHtoA_v2_ptds(dst: u64, dst_at: u64, src: u64, bytes: u64)
            is Copy(linear(array(dst, dst_at), host(src), bytes, None));
        cuMemcpyHtoAAsync_v2 | cuMemcpyHtoAAsync_v2_ptsz(dst: u64, dst_at: u64, src: u64, bytes: u64, stream: u64)
            is Copy(linear(array(dst, dst_at), host(src), bytes, Some(stream)));
        cuMemcpyAtoH_v2 | cuMemcpyAtoH_v2_ptds(dst: u64, src: u64, src_at: u64, bytes: u64)
            is Copy(linear(host(dst), array(src, src_at), bytes, None));
        cuMemcpyAtoHAsync_v2 | cuMemcpyAtoHAsync_v2_ptsz(dst: u64, src: u64, src_at: u64, bytes: u64, stream: u64)
            is Copy(linear(host(dst), array(src, src_at), bytes, Some(stream)));
        cuMemcpyAtoA_v2 | cuMemcpyAtoA_v2_ptds(dst: u64, dst_at: u64, src: u64, src_at: u64, bytes: u64)
            is Copy(linear(array(dst, dst_at), array(src, src_at), bytes, None));
        cuMemcpy2D_v2 | cuMemcpy2D_v2_ptds | cuMemcpy2DUnaligned_v2 | cuMemcpy2DUnaligned_v2_ptds(copy: Pointer<Copy2d>)
            is Copy(Memcpy { region: Region::Rows(copy), queue: None });
        cuMemcpy2DAsync_v2 | cuMemcpy2DAsync_v2_ptsz(copy: Pointer<Copy2d>, stream: u64)
            is Copy(Memcpy { region: Region::Rows(copy), queue: Some(stream) });
        cuMemcpy3D_v2 | cuMemcpy3D_v2_ptds | cuMemcpy3DPeer | cuMemcpy3DPeer_ptds(copy: Pointer<Copy3d>)
            is Copy(Memcpy { region: Region::Slices(copy), queue: None });
        cuMemcpy3DAsync_v2 | cuMemcpy3DAsync_v2_ptsz | cuMemcpy3DPeerAsync | cuMemcpy3DPeerAsync_ptsz(
            copy: Pointer<Copy3d>, stream: u64,
        ) is Copy(Memcpy { region: Region::Slices(copy), queue: Some(stream) });
        cuMemcpyBatchAsync | cuMemcpyBatchAsync_ptsz(
            dsts: List, srcs: List, sizes: List, count: u64, attributes: Any, indices: Any, attribute_count: u64,
            failed: Any, stream: u64,
        ) => c.copy_batch([dsts, srcs, sizes], count, stream)?;
        cuMemcpyBatchAsync_v2 | cuMemcpyBatchAsync_v2_ptsz(
            dsts: List, srcs: List, sizes: List, count: u64, attributes: Any, indices: Any, attribute_count: u64,
            stream: u64,
        ) => c.copy_batch([dsts, srcs, sizes], count, stream)?;
        cuMemcpy3DBatchAsync | cuMemcpy3DBatchAsync_ptsz(
            count: u64, copies: Pointer<BatchCopy3d>, failed: Any, flags: u64, stream: u64,
        ) => c.copy_batch_3d(copies, count, stream)?;
        cuMemcpy3DBatchAsync_v2 | cuMemcpy3DBatchAsync_v2_ptsz(
            count: u64, copies: Pointer<BatchCopy3d>, flags: u64, stream: u64,
        ) => c.copy_batch_3d(copies, count, stream)?;
        cuMemcpy3DWithAttributesAsync | cuMemcpy3DWithAttributesAsync_ptsz(
            copy: Pointer<BatchCopy3d>, flags: u64, stream: u64,
        ) => c.copy_batch_3d(copy, 1, stream)?;

        // Memsets
        cuMemsetD8_v2 | cuMemsetD8_v2_ptds(to: u64, value: u8, count: u64)
            is Memset(memset(to, 0, value, [count, 1], None));
        cuMemsetD8Async | cuMemsetD8Async_ptsz(to: u64, value: u8, count: u64, stream: u64)
            [quick] is Memset(memset(to, 0, value, [count, 1], Some(stream)));
        cuMemsetD16_v2 | cuMemsetD16_v2_ptds(to: u64, value: u16, count: u64)
            is Memset(memset(to, 0, value, [count, 1], None));
        cuMemsetD16Async | cuMemsetD16Async_ptsz(to: u64, value: u16, count: u64, stream: u64)
            is Memset(memset(to, 0, value, [count, 1], Some(stream)));
        cuMemsetD32_v2 | cuMemsetD32_v2_ptds(to: u64, value: u32, count: u64)
            is Memset(memset(to, 0, value, [count, 1], None));
        cuMemsetD32Async | cuMemsetD32Async_ptsz(to: u64, value: u32, count: u64, stream: u64)
            [quick] is Memset(memset(to, 0, value, [count, 1], Some(stream)));
        cuMemsetD2D8_v2 | cuMemsetD2D8_v2_ptds(to: u64, pitch: u64, value: u8, width: u64, height: u64)
            is Memset(memset(to, pitch, value, [width, height], None));
        cuMemsetD2D8Async | cuMemsetD2D8Async_ptsz(to: u64, pitch: u64, value: u8, width: u64, height: u64, stream: u64)
            is Memset(memset(to, pitch, value, [width, height], Some(stream)));
        cuMemsetD2D16_v2 | cuMemsetD2D16_v2_ptds(to: u64, pitch: u64, value: u16, width: u64, height: u64)
            is Memset(memset(to, pitch, value, [width, height], None));
        cuMemsetD2D16Async | cuMemsetD2D16Async_ptsz(
            to: u64, pitch: u64, value: u16, width: u64, height: u64, stream: u64,
        ) is Memset(memset(to, pitch, value, [width, height], Some(stream)));
        cuMemsetD2D32_v2 | cuMemsetD2D32_v2_ptds(to: u64, pitch: u64, value: u32, width: u64, height: u64)
            is Memset(memset(to, pitch, value, [width, height], None));
        cuMemsetD2D32Async | cuMemsetD2D32Async_ptsz(
            to: u64, pitch: u64, value: u32, width: u64, height: u64, stream: u64,
        ) is Memset(memset(to, pitch, value, [width, height], Some(stream)));

        // Modules and libraries
        cuModuleLoad(out: Out, path: Text) => c.load(out, false, Source::File(path), None);
        cuModuleLoadData | cuModuleLoadFatBinary(out: Out, image: Text)
            => c.load(out, false, Source::Image(image), None);
        cuModuleLoadDataEx(out: Out, image: Text, count: u32, keys: Keys, values: Values)
            => c.load(out, false, Source::Image(image), Some((keys, values, count)));
        cuLibraryLoadData(
            out: Out, image: Text, keys: Keys, values: Values, count: u32, a: Keys, b: Values, n: u32,
        ) => c.load(out, true, Source::Image(image), Some((keys, values, count)));
        cuLibraryLoadFromFile(
            out: Out, path: Text, keys: Keys, values: Values, count: u32, a: Keys, b: Values, n: u32,
        ) => c.load(out, true, Source::File(path), Some((keys, values, count)));
        cuModuleUnload | cuLibraryUnload(module: u64) => ModuleUnload { module };
        cuLibraryGetModule(out: Out, library: u64) [stackless] => LibraryModule { library, module: c.output(out) };
        cuModuleGetFunction | cuLibraryGetKernel(out: Out, module: u64, name: Text) => c.function(out, module, name)?;
        cuModuleEnumerateFunctions(out: List, room: u32, module: u64)
            => c.functions(out, room, module, api::cuModuleGetFunctionCount)?;
        cuLibraryEnumerateKernels(out: List, room: u32, library: u64)
            => c.functions(out, room, library, api::cuLibraryGetKernelCount)?;
        cuKernelGetFunction(out: Out, kernel: u64)
            [stackless] => KernelFunction { kernel, function: c.output(out) };
        cuModuleGetGlobal_v2 | cuLibraryGetGlobal(out: Out, bytes: Out, module: u64, name: Text)
            => c.global([out, bytes], module, name, false)?;
        cuLibraryGetManaged(out: Out, bytes: Out, library: u64, name: Text)
            => c.global([out, bytes], library, name, true)?;
        cuModuleGetFunctionCount | cuLibraryGetKernelCount(out: Pointer<u32>, module: u64);
        cuFuncGetName | cuKernelGetName(out: Pointer<*const c_char>, function: u64);
        cuFuncGetParamCount | cuKernelGetParamCount(function: u64, out: SizeOut);
        cuFuncGetParamInfo | cuKernelGetParamInfo(function: u64, index: usize, at: SizeOut, size: SizeOut);
        cuFuncGetAttribute(out: Pointer<u32>, attribute: u32, function: u64);
        cuKernelGetAttribute(out: Pointer<u32>, attribute: u32, kernel: u64, device: i32);
        cuFuncSetAttribute(function: u64, attribute: u32, value: i32);
        cuKernelSetAttribute(attribute: u32, value: i32, kernel: u64, device: i32);
        cuOccupancyMaxActiveBlocksPerMultiprocessor(out: Pointer<u32>, function: u64, threads: u32, shared: usize);
        cuLinkCreate | cuLinkCreate_v2(count: u32, keys: Keys, values: Values, out: Out);
        cuLinkAddData | cuLinkAddData_v2(
            link: u64, kind: u32, data: Text, size: usize, name: Text, count: u32, keys: Keys, values: Values,
        );
        cuLinkAddFile | cuLinkAddFile_v2(link: u64, kind: u32, path: Text, count: u32, keys: Keys, values: Values);
        cuLinkComplete(link: u64, image: Pointer<*const u8>, size: SizeOut);
        cuLinkDestroy(link: u64);

        // Launches
        cuLaunchKernel | cuLaunchKernel_ptsz(
            function: u64, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream: u64,
            arguments: Arguments, extra: Arguments,
        ) [quick] is Launch(KernelLaunch {
            function: &mut function, arguments: &mut arguments, extra: Some(&mut extra),
            setup: Setup::Plain {
                stream, cooperative: false, geometry: Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes }
            },
        });
        cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz(
            function: u64, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream: u64,
            arguments: Arguments,
        ) is Launch(KernelLaunch {
            function: &mut function, arguments: &mut arguments, extra: None,
            setup: Setup::Plain {
                stream, cooperative: true, geometry: Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes }
            },
        });
        cuLaunchKernelEx | cuLaunchKernelEx_ptsz(
            config: Pointer<Config>, function: u64, arguments: Arguments, extra: Arguments,
        ) [quick] is Launch(KernelLaunch {
            function: &mut function, arguments: &mut arguments, extra: Some(&mut extra),
            setup: Setup::Extended(config),
        });
        cuLaunchCooperativeKernelMultiDevice(launches: Pointer<DeviceLaunch>, count: u32, flags: u32)
            => c.launch_on_devices(launches, count)?;
        cuLaunch(function: u64) => c.launch_preset(function, 1, 1, 0);
        cuLaunchGrid(function: u64, width: u32, height: u32) => c.launch_preset(function, width, height, 0);
        cuLaunchGridAsync(function: u64, width: u32, height: u32, stream: u64)
            => c.launch_preset(function, width, height, stream);
        cuLaunchHostFunc | cuLaunchHostFunc_ptsz(stream: u64, callback: Any, data: Any)
            => HostFunction { stream: c.stream(stream) };
        cuLaunchHostFunc_v2 | cuLaunchHostFunc_v2_ptsz | cuStreamAddCallback | cuStreamAddCallback_ptsz(
            stream: u64, callback: Any, data: Any, flags: u32,
        ) => HostFunction { stream: c.stream(stream) };

        // Streams
        cuStreamCreate(out: Out, flags: u32)
            => StreamCreate { stream: c.output(out), non_blocking: flags & 1 == 1, priority: 0, green: 0 };
        cuStreamCreateWithPriority(out: Out, flags: u32, priority: i32)
            => StreamCreate { stream: c.output(out), non_blocking: flags & 1 == 1, priority, green: 0 };
        cuGreenCtxStreamCreate(out: Out, green: u64, flags: u32, priority: i32)
            => StreamCreate { stream: c.output(out), non_blocking: flags & 1 == 1, priority, green };
        cuStreamDestroy | cuStreamDestroy_v2(stream: u64) => StreamDestroy { stream };
        cuStreamGetCtx | cuStreamGetGreenCtx(stream: u64, out: Out);
        cuStreamSynchronize | cuStreamSynchronize_ptsz(stream: u64)
            [quick, waits] => StreamSynchronize { stream: c.stream(stream) };
        cuStreamQuery | cuStreamQuery_ptsz(stream: u64) [waits] => StreamQuery { stream: c.stream(stream) };
        cuStreamWaitEvent | cuStreamWaitEvent_ptsz(stream: u64, event: u64, flags: u32)
            [quick] => StreamWaitEvent { stream: c.stream(stream), event, flags };
        cuStreamWriteValue32 | cuStreamWriteValue32_ptsz | cuStreamWriteValue32_v2 | cuStreamWriteValue32_v2_ptsz(
            stream: u64, address: u64, value: u32, flags: u32,
        ) => HiddenOrder { stream: c.stream(stream) };
        cuStreamWaitValue32 | cuStreamWaitValue32_ptsz | cuStreamWaitValue32_v2 | cuStreamWaitValue32_v2_ptsz(
            stream: u64, address: u64, value: u32, flags: u32,
        ) is HoldStream => HiddenOrder { stream: c.stream(stream) };
        cuStreamWriteValue64 | cuStreamWriteValue64_ptsz | cuStreamWriteValue64_v2 | cuStreamWriteValue64_v2_ptsz(
            stream: u64, address: u64, value: u64, flags: u32,
        ) => HiddenOrder { stream: c.stream(stream) };
        cuStreamWaitValue64 | cuStreamWaitValue64_ptsz | cuStreamWaitValue64_v2 | cuStreamWaitValue64_v2_ptsz(
            stream: u64, address: u64, value: u64, flags: u32,
        ) is HoldStream => HiddenOrder { stream: c.stream(stream) };
        cuStreamBatchMemOp | cuStreamBatchMemOp_ptsz | cuStreamBatchMemOp_v2 | cuStreamBatchMemOp_v2_ptsz(
            stream: u64, count: u32, operations: Any, flags: u32,
        ) is HoldStream => HiddenOrder { stream: c.stream(stream) };
        cuSignalExternalSemaphoresAsync | cuSignalExternalSemaphoresAsync_ptsz(
            semaphores: Any, values: Any, count: u32, stream: u64,
        ) => HiddenOrder { stream: c.stream(stream) };
        cuWaitExternalSemaphoresAsync | cuWaitExternalSemaphoresAsync_ptsz(
            semaphores: Any, values: Any, count: u32, stream: u64,
        ) is HoldStream => HiddenOrder { stream: c.stream(stream) };
        cuStreamAttachMemAsync | cuStreamAttachMemAsync_ptsz(stream: u64, address: u64, bytes: u64, flags: u32)
            => StreamWork { stream: c.stream(stream) };
        cuMemPrefetchAsync | cuMemPrefetchAsync_ptsz(address: u64, bytes: u64, device: i32, stream: u64)
            => StreamWork { stream: c.stream(stream) };
        cuMemPrefetchAsync_v2 | cuMemPrefetchAsync_v2_ptsz(
            address: u64, bytes: u64, place: Where, flags: u32, stream: u64,
        ) => StreamWork { stream: c.stream(stream) };
        cuMemPrefetchBatchAsync | cuMemPrefetchBatchAsync_ptsz(
            addresses: Any, sizes: Any, count: u64, places: Any, indices: Any, place_count: u64, flags: u64,
            stream: u64,
        ) => StreamWork { stream: c.stream(stream) };
        cuMemDiscardAndPrefetchBatchAsync | cuMemDiscardAndPrefetchBatchAsync_ptsz(
            addresses: Any, sizes: Any, count: u64, places: Any, indices: Any, place_count: u64, flags: u64,
            stream: u64,
        ) [discards] => StreamWork { stream: c.stream(stream) };
        cuMemDiscardBatchAsync | cuMemDiscardBatchAsync_ptsz(
            addresses: Any, sizes: Any, count: u64, flags: u64, stream: u64,
        ) [discards] => StreamWork { stream: c.stream(stream) };
        cuMemBatchDecompressAsync | cuMemBatchDecompressAsync_ptsz(
            batch: Any, count: u64, flags: u32, failed: Any, stream: u64,
        ) => StreamWork { stream: c.stream(stream) };
        cuMemMapArrayAsync | cuMemMapArrayAsync_ptsz(mappings: Any, count: u32, stream: u64)
            => StreamWork { stream: c.stream(stream) };
        cuGraphicsMapResources | cuGraphicsMapResources_ptsz | cuGraphicsUnmapResources | cuGraphicsUnmapResources_ptsz(
            count: u32, resources: Any, stream: u64,
        ) => StreamWork { stream: c.stream(stream) };
        cuGraphUpload | cuGraphUpload_ptsz(exec: u64, stream: u64) => StreamWork { stream: c.stream(stream) };

        // Events
        cuEventCreate(out: Out, flags: u32) => EventCreate { event: c.output(out), flags };
        cuIpcOpenEventHandle(out: Out, handle: IpcHandle) => EventImport { event: c.output(out) };
        cuIpcGetEventHandle(out: Any, event: u64) => EventExport { event };
        cuEventDestroy | cuEventDestroy_v2(event: u64) => EventDestroy { event };
        cuEventRecord | cuEventRecord_ptsz(event: u64, stream: u64)
            [quick] => EventRecord { event, stream: c.stream(stream), flags: 0 };
        cuEventRecordWithFlags | cuEventRecordWithFlags_ptsz(event: u64, stream: u64, flags: u32)
            [quick] => EventRecord { event, stream: c.stream(stream), flags };
        cuEventSynchronize(event: u64) [waits] => EventSynchronize { event };
        cuEventQuery(event: u64) [quick, waits] => EventQuery { event };
        cuEventElapsedTime | cuEventElapsedTime_v2(out: Pointer<f32>, start: u64, end: u64)
            => EventElapsed { start, end };

        // Capture
        cuStreamBeginCapture | cuStreamBeginCapture_ptsz(stream: u64)
            is BeginCapture => c.begin_capture(stream, 0, 0, Vec::new());
        cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz(stream: u64, mode: u32)
            is BeginCapture => c.begin_capture(stream, mode, 0, Vec::new());
        cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz(
            stream: u64, graph: u64, after: List, edges: Any, count: u64, mode: u32,
        ) is BeginCapture => c.begin_capture(stream, mode, graph, c.list(after, count).unwrap_or_default());
        cuStreamBeginCaptureToCig | cuStreamBeginCaptureToCig_ptsz(stream: u64, options: Any)
            is BeginCapture => c.begin_capture(stream, 0, 0, Vec::new());
        cuStreamEndCapture | cuStreamEndCapture_ptsz(stream: u64, out: Out)
            is EndCapture(stream) => CaptureEnd { stream: c.stream(stream), graph: c.output(out) };
        cuStreamEndCaptureToCig | cuStreamEndCaptureToCig_ptsz(stream: u64)
            is EndCapture(stream) => CaptureEnd { stream: c.stream(stream), graph: 0 };
        cuStreamIsCapturing | cuStreamIsCapturing_ptsz(stream: u64, status: Pointer<u32>)
            [quick, stackless] => c.capture_status(stream, status);
        cuThreadExchangeStreamCaptureMode(mode: Pointer<u32>);
        cuStreamGetCaptureInfo | cuStreamGetCaptureInfo_ptsz(stream: u64, status: Pointer<u32>, id: Any)
            [stackless] => c.capture_status(stream, status);
        cuStreamGetCaptureInfo_v2 | cuStreamGetCaptureInfo_v2_ptsz(
            stream: u64, status: Pointer<u32>, id: Any, graph: Out, after: Pointer<List>, count: Out,
        ) [stackless] => c.capture_info(stream, status, graph, (after, count));
        cuStreamGetCaptureInfo_v3 | cuStreamGetCaptureInfo_v3_ptsz(
            stream: u64, status: Pointer<u32>, id: Any, graph: Out, after: Pointer<List>, edges: Any, count: Out,
        ) [stackless] => c.capture_info(stream, status, graph, (after, count));
        cuStreamUpdateCaptureDependencies | cuStreamUpdateCaptureDependencies_ptsz(
            stream: u64, after: List, count: u64, flags: u32,
        ) => c.capture_dependencies(stream, (after, count), flags)?;
        cuStreamUpdateCaptureDependencies_v2 | cuStreamUpdateCaptureDependencies_v2_ptsz(
            stream: u64, after: List, edges: Any, count: u64, flags: u32,
        ) => c.capture_dependencies(stream, (after, count), flags)?;

        // Graphs
        cuGraphCreate(out: Out, flags: u32) => GraphCreate { graph: c.output(out) };
        cuGraphClone(out: Out, original: u64) => GraphClone { graph: c.output(out), original };
        cuGraphDestroy(graph: u64) => GraphDestroy { graph };
        cuGraphDestroyNode(node: u64) => NodeDestroy { node };
        cuGraphNodeFindInClone(out: Out, original: u64, graph: u64)
            => NodeInClone { graph, node: c.output(out), original };
        cuGraphChildGraphNodeGetGraph(node: u64, out: Out) => NodeChildGraph { node, graph: c.output(out) };
        cuGraphAddDependencies(graph: u64, from: List, to: List, count: u64)
            => c.edges(graph, [from, to], count, true)?;
        cuGraphAddDependencies_v2(graph: u64, from: List, to: List, edges: Any, count: u64)
            => c.edges(graph, [from, to], count, true)?;
        cuGraphRemoveDependencies(graph: u64, from: List, to: List, count: u64)
            => c.edges(graph, [from, to], count, false)?;
        cuGraphRemoveDependencies_v2(graph: u64, from: List, to: List, edges: Any, count: u64)
            => c.edges(graph, [from, to], count, false)?;
        cuGraphInstantiate | cuGraphInstantiate_v2(out: Out, graph: u64, failed: Any, log: Any, log_bytes: u64)
            => GraphInstantiate { exec: c.output(out), graph, flags: 0 };
        cuGraphInstantiateWithFlags(out: Out, graph: u64, flags: u64)
            => GraphInstantiate { exec: c.output(out), graph, flags };
        cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz(out: Out, graph: u64, flags: Pointer<u64>)
            => GraphInstantiate { exec: c.output(out), graph, flags: c.input(flags)? };
        cuGraphExecUpdate(exec: u64, graph: u64, failed: Any, result: Any) => GraphExecUpdate { exec, graph };
        cuGraphExecUpdate_v2(exec: u64, graph: u64, result: Any) => GraphExecUpdate { exec, graph };
        cuGraphExecDestroy(exec: u64) => GraphExecDestroy { exec };
        cuGraphLaunch | cuGraphLaunch_ptsz(exec: u64, stream: u64)
            [quick] is GraphLaunch(stream) => GraphLaunch { exec, stream: c.stream(stream) };
        cuGraphNodeSetEnabled(exec: u64, node: u64, enabled: u32) => NodeEnable { exec, node, enabled: enabled != 0 };

        // Graph nodes
        cuGraphAddKernelNode(out: Out, graph: u64, after: List, count: u64, work: Pointer<KernelNode>)
            => c.add_node(out, graph, (after, count), |c| c.kernel_node(work, false));
        cuGraphKernelNodeSetParams(node: u64, work: Pointer<KernelNode>)
            => set_node(0, node, c.kernel_node(work, false));
        cuGraphExecKernelNodeSetParams(exec: u64, node: u64, work: Pointer<KernelNode>)
            => set_node(exec, node, c.kernel_node(work, false));
        cuGraphAddKernelNode_v2(out: Out, graph: u64, after: List, count: u64, work: Pointer<KernelNode>)
            => c.add_node(out, graph, (after, count), |c| c.kernel_node(work, true));
        cuGraphKernelNodeSetParams_v2(node: u64, work: Pointer<KernelNode>)
            => set_node(0, node, c.kernel_node(work, true));
        cuGraphExecKernelNodeSetParams_v2(exec: u64, node: u64, work: Pointer<KernelNode>)
            => set_node(exec, node, c.kernel_node(work, true));
        cuGraphAddMemcpyNode(out: Out, graph: u64, after: List, count: u64, work: Pointer<Copy3d>, context: u64)
            => c.add_node(out, graph, (after, count), |c| c.copy_node(work));
        cuGraphMemcpyNodeSetParams(node: u64, work: Pointer<Copy3d>) => set_node(0, node, c.copy_node(work));
        cuGraphExecMemcpyNodeSetParams(exec: u64, node: u64, work: Pointer<Copy3d>, context: u64)
            => set_node(exec, node, c.copy_node(work));
        cuGraphAddMemsetNode(out: Out, graph: u64, after: List, count: u64, work: Pointer<MemsetNode>, context: u64)
            => c.add_node(out, graph, (after, count), |c| c.memset_node(work));
        cuGraphMemsetNodeSetParams(node: u64, work: Pointer<MemsetNode>) => set_node(0, node, c.memset_node(work));
        cuGraphExecMemsetNodeSetParams(exec: u64, node: u64, work: Pointer<MemsetNode>, context: u64)
            => set_node(exec, node, c.memset_node(work));
        cuGraphAddHostNode(out: Out, graph: u64, after: List, count: u64, work: Any)
            => c.add_node(out, graph, (after, count), |_| Some(Node::HostFunction));
        cuGraphHostNodeSetParams(node: u64, work: Any) => set_node(0, node, Some(Node::HostFunction));
        cuGraphExecHostNodeSetParams(exec: u64, node: u64, work: Any) => set_node(exec, node, Some(Node::HostFunction));
        cuGraphAddChildGraphNode(out: Out, graph: u64, after: List, count: u64, child: u64)
            => c.add_node(out, graph, (after, count), |_| Some(Node::Child { graph: child }));
        cuGraphExecChildGraphNodeSetParams(exec: u64, node: u64, child: u64)
            => set_node(exec, node, Some(Node::Child { graph: child }));
        cuGraphAddEmptyNode(out: Out, graph: u64, after: List, count: u64)
            => c.add_node(out, graph, (after, count), |_| Some(Node::Empty));
        cuGraphAddEventRecordNode(out: Out, graph: u64, after: List, count: u64, event: u64)
            => c.add_node(out, graph, (after, count), |_| Some(Node::EventRecord { event }));
        cuGraphEventRecordNodeSetEvent(node: u64, event: u64) => set_node(0, node, Some(Node::EventRecord { event }));
        cuGraphExecEventRecordNodeSetEvent(exec: u64, node: u64, event: u64)
            => set_node(exec, node, Some(Node::EventRecord { event }));
        cuGraphAddEventWaitNode(out: Out, graph: u64, after: List, count: u64, event: u64)
            => c.add_node(out, graph, (after, count), |_| Some(Node::EventWait { event }));
        cuGraphEventWaitNodeSetEvent(node: u64, event: u64) => set_node(0, node, Some(Node::EventWait { event }));
        cuGraphExecEventWaitNodeSetEvent(exec: u64, node: u64, event: u64)
            => set_node(exec, node, Some(Node::EventWait { event }));
        cuGraphAddExternalSemaphoresSignalNode(out: Out, graph: u64, after: List, count: u64, work: Any)
            => c.add_node(out, graph, (after, count), |_| Some(Node::HiddenOrder));
        cuGraphAddExternalSemaphoresWaitNode | cuGraphAddBatchMemOpNode(
            out: Out, graph: u64, after: List, count: u64, work: Any,
        ) is HoldStream => c.add_node(out, graph, (after, count), |_| Some(Node::HiddenOrder));
        cuGraphExternalSemaphoresSignalNodeSetParams | cuGraphExternalSemaphoresWaitNodeSetParams
        | cuGraphBatchMemOpNodeSetParams(
            node: u64, work: Any,
        ) => set_node(0, node, Some(Node::HiddenOrder));
        cuGraphExecExternalSemaphoresSignalNodeSetParams | cuGraphExecExternalSemaphoresWaitNodeSetParams
        | cuGraphExecBatchMemOpNodeSetParams(
            exec: u64, node: u64, work: Any,
        ) => set_node(exec, node, Some(Node::HiddenOrder));
        cuGraphAddMemAllocNode(out: Out, graph: u64, after: List, count: u64, work: Pointer<AllocNode>)
            => c.add_node(out, graph, (after, count), |c| c.alloc_node(work));
        cuGraphAddMemFreeNode(out: Out, graph: u64, after: List, count: u64, address: u64)
            => c.add_node(out, graph, (after, count), |_| Some(Node::Free { address }));
        cuGraphAddNode(out: Out, graph: u64, after: List, count: u64, work: Pointer<AnyNode>)
            => c.add_node(out, graph, (after, count), |c| c.any_node(work));
        cuGraphAddNode_v2(out: Out, graph: u64, after: List, edges: Any, count: u64, work: Pointer<AnyNode>)
            => c.add_node(out, graph, (after, count), |c| c.any_node(work));
        cuGraphNodeSetParams(node: u64, work: Pointer<AnyNode>) => set_node(0, node, c.any_node(work));
        cuGraphExecNodeSetParams(exec: u64, node: u64, work: Pointer<AnyNode>)
            => set_node(exec, node, c.any_node(work));
        cuGraphKernelNodeGetParams | cuGraphKernelNodeGetParams_v2 | cuGraphNodeGetParams(node: u64, out: Out);
        cuGraphKernelNodeSetAttribute(node: u64, attribute: u32, value: Any);

        // The driver's log
        cuLogsRegisterCallback(callback: Option<LogCallback>, data: *mut c_void, out: Out);
        cuLogsCurrent(out: *mut u32, flags: u32);
        cuLogsDumpToMemory(iterator: *mut u32, buffer: *mut u8, size: *mut usize, flags: u32);
        cuLogsDumpToFile(iterator: *mut u32, path: *const c_char, flags: u32);
    }

    obsolete {
        cuArray3DCreate cuArrayCreate cuGLMapBufferObject cuGLMapBufferObjectAsync cuGraphicsResourceGetMappedPointer
        cuMemAlloc cuMemAllocHost cuMemAllocPitch cuMemFree cuMemHostGetDevicePointer cuMemcpy2D cuMemcpy2DAsync
        cuMemcpy2DUnaligned cuMemcpy3D cuMemcpy3DAsync cuMemcpyAtoA cuMemcpyAtoD cuMemcpyAtoH cuMemcpyAtoHAsync
        cuMemcpyDtoA cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync cuMemcpyHtoA cuMemcpyHtoAAsync
        cuMemcpyHtoD cuMemcpyHtoDAsync cuMemsetD16 cuMemsetD2D16 cuMemsetD2D32 cuMemsetD2D8 cuMemsetD32 cuMemsetD8
        cuModuleGetGlobal
    }

    opaque {
        cuArray3DGetDescriptor cuArray3DGetDescriptor_v2 cuArrayGetDescriptor cuArrayGetDescriptor_v2
        cuArrayGetMemoryRequirements cuArrayGetPlane cuArrayGetSparseProperties cuCheckpointProcessCheckpoint
        cuCheckpointProcessGetRestoreThreadId cuCheckpointProcessGetState cuCheckpointProcessLock
        cuCheckpointProcessRestore cuCheckpointProcessUnlock cuCoredumpDeregisterCompleteCallback
        cuCoredumpDeregisterStartCallback cuCoredumpGetAttribute cuCoredumpGetAttributeGlobal
        cuCoredumpRegisterCompleteCallback cuCoredumpRegisterStartCallback cuCoredumpSetAttribute
        cuCoredumpSetAttributeGlobal cuCtxGetApiVersion cuCtxGetCacheConfig cuCtxGetDevResource cuCtxGetExecAffinity
        cuCtxGetFlags cuCtxGetId cuCtxGetLimit cuCtxGetSharedMemConfig cuCtxGetStreamPriorityRange
        cuCtxResetPersistingL2Cache cuCtxSetCacheConfig cuCtxSetFlags cuCtxSetLimit cuCtxSetSharedMemConfig
        cuDestroyExternalMemory cuDestroyExternalSemaphore cuDevResourceGenerateDesc cuDevSmResourceSplit
        cuDevSmResourceSplitByCount cuDeviceCanAccessPeer cuDeviceComputeCapability cuDeviceGetByPCIBusId
        cuDeviceGetDevResource cuDeviceGetExecAffinitySupport cuDeviceGetGraphMemAttribute
        cuDeviceGetHostAtomicCapabilities cuDeviceGetLuid cuDeviceGetName cuDeviceGetNvSciSyncAttributes
        cuDeviceGetP2PAtomicCapabilities cuDeviceGetP2PAttribute cuDeviceGetPCIBusId cuDeviceGetProperties
        cuDeviceGetTexture1DLinearMaxWidth cuDeviceGraphMemTrim cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2
        cuDeviceRegisterAsyncNotification cuDeviceSetGraphMemAttribute cuDeviceSetMemPool cuDeviceTotalMem
        cuDeviceTotalMem_v2 cuDeviceUnregisterAsyncNotification cuDriverGetVersion cuEGLStreamConsumerAcquireFrame
        cuEGLStreamConsumerConnect cuEGLStreamConsumerConnectWithFlags cuEGLStreamConsumerDisconnect
        cuEGLStreamConsumerReleaseFrame cuEGLStreamProducerConnect cuEGLStreamProducerDisconnect
        cuEGLStreamProducerPresentFrame + 8 cuEGLStreamProducerReturnFrame cuExternalMemoryGetMappedMipmappedArray
        cuFlushGPUDirectRDMAWrites cuFuncGetModule cuFuncIsLoaded cuFuncLoad cuFuncSetBlockShape cuFuncSetCacheConfig
        cuFuncSetSharedMemConfig cuFuncSetSharedSize cuGLGetDevices cuGLGetDevices_v2 cuGLInit cuGLRegisterBufferObject
        cuGLSetBufferObjectMapFlags cuGLUnmapBufferObject cuGLUnmapBufferObjectAsync cuGLUnregisterBufferObject
        cuGetErrorName cuGetErrorString cuGetExportTable cuGraphBatchMemOpNodeGetParams cuGraphConditionalHandleCreate
        cuGraphDebugDotPrint cuGraphEventRecordNodeGetEvent cuGraphEventWaitNodeGetEvent cuGraphExecGetFlags
        cuGraphExecGetId cuGraphExternalSemaphoresSignalNodeGetParams cuGraphExternalSemaphoresWaitNodeGetParams
        cuGraphGetEdges cuGraphGetEdges_v2 cuGraphGetId cuGraphGetNodes cuGraphGetRootNodes cuGraphHostNodeGetParams
        cuGraphKernelNodeCopyAttributes cuGraphKernelNodeGetAttribute cuGraphMemAllocNodeGetParams
        cuGraphMemFreeNodeGetParams cuGraphMemcpyNodeGetParams cuGraphMemsetNodeGetParams cuGraphNodeGetContainingGraph
        cuGraphNodeGetDependencies cuGraphNodeGetDependencies_v2 cuGraphNodeGetDependentNodes
        cuGraphNodeGetDependentNodes_v2 cuGraphNodeGetEnabled cuGraphNodeGetLocalId cuGraphNodeGetToolsId
        cuGraphNodeGetType cuGraphReleaseUserObject cuGraphRetainUserObject cuGraphicsEGLRegisterImage
        cuGraphicsGLRegisterBuffer cuGraphicsGLRegisterImage cuGraphicsResourceGetMappedEglFrame
        cuGraphicsResourceGetMappedMipmappedArray cuGraphicsResourceSetMapFlags cuGraphicsResourceSetMapFlags_v2
        cuGraphicsSubResourceGetMappedArray cuGraphicsUnregisterResource cuGraphicsVDPAURegisterOutputSurface
        cuGraphicsVDPAURegisterVideoSurface cuGreenCtxGetDevResource cuGreenCtxGetId cuImportExternalMemory
        cuImportExternalSemaphore cuKernelGetLibrary cuKernelSetCacheConfig cuLibraryGetUnifiedFunction
        cuLogsUnregisterCallback cuMemAdvise cuMemAdvise_v2 cuMemGetAddressRange
        cuMemGetAllocationPropertiesFromHandle cuMemGetHandleForAddressRange cuMemGetInfo cuMemHostGetFlags
        cuMemPoolExportToShareableHandle cuMemPoolGetAccess cuMemPoolTrimTo
        cuMemRangeGetAttribute cuMemRangeGetAttributes cuMemSetMemPool cuMipmappedArrayGetLevel
        cuMipmappedArrayGetMemoryRequirements cuMipmappedArrayGetSparseProperties cuModuleGetLoadingMode
        cuModuleGetSurfRef cuModuleGetTexRef cuMulticastAddDevice cuMulticastBindAddr cuMulticastBindAddr_v2
        cuMulticastBindMem cuMulticastBindMem_v2 + 1 cuMulticastGetGranularity cuMulticastUnbind
        cuOccupancyAvailableDynamicSMemPerBlock cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        cuOccupancyMaxActiveClusters cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags + 1
        cuOccupancyMaxPotentialClusterSize cuParamSetSize cuParamSetTexRef cuParamSetf cuParamSeti cuParamSetv
        cuPointerSetAttribute cuProfilerInitialize cuProfilerStart cuProfilerStop cuStreamCopyAttributes
        cuStreamCopyAttributes_ptsz cuStreamGetAttribute cuStreamGetAttribute_ptsz cuStreamGetCtx_ptsz cuStreamGetCtx_v2
        cuStreamGetCtx_v2_ptsz cuStreamGetDevResource cuStreamGetDevResource_ptsz cuStreamGetDevice
        cuStreamGetDevice_ptsz cuStreamGetFlags cuStreamGetFlags_ptsz cuStreamGetId cuStreamGetId_ptsz
        cuStreamGetPriority cuStreamGetPriority_ptsz cuStreamSetAttribute cuStreamSetAttribute_ptsz cuSurfObjectCreate
        cuSurfObjectDestroy cuSurfObjectGetResourceDesc cuSurfRefGetArray cuSurfRefSetArray cuTensorMapEncodeIm2col + 9
        cuTensorMapEncodeIm2colWide + 10 cuTensorMapEncodeTiled + 6 cuTensorMapReplaceAddress cuTexObjectCreate
        cuTexObjectDestroy cuTexObjectGetResourceDesc cuTexObjectGetResourceViewDesc cuTexObjectGetTextureDesc
        cuTexRefCreate cuTexRefDestroy cuTexRefGetAddress cuTexRefGetAddressMode cuTexRefGetAddress_v2 cuTexRefGetArray
        cuTexRefGetBorderColor cuTexRefGetFilterMode cuTexRefGetFlags cuTexRefGetFormat cuTexRefGetMaxAnisotropy
        cuTexRefGetMipmapFilterMode cuTexRefGetMipmapLevelBias cuTexRefGetMipmapLevelClamp cuTexRefGetMipmappedArray
        cuTexRefSetAddress cuTexRefSetAddress2D cuTexRefSetAddress2D_v2 cuTexRefSetAddress2D_v3 cuTexRefSetAddressMode
        cuTexRefSetAddress_v2 cuTexRefSetArray cuTexRefSetBorderColor cuTexRefSetFilterMode cuTexRefSetFlags
        cuTexRefSetFormat cuTexRefSetMaxAnisotropy cuTexRefSetMipmapFilterMode cuTexRefSetMipmapLevelBias
        cuTexRefSetMipmapLevelClamp cuTexRefSetMipmappedArray cuUserObjectCreate cuUserObjectRelease cuUserObjectRetain
        cuVDPAUGetDevice

        // In no header, so they get as many arguments as any function has.
        cuDriverGetGpuCodeIsaVersion + 10 cuEGLApiInit + 10 cuMemGetAttribute + 10 cuMemGetAttribute_v2 + 10
    }
}}}
pub(crate) use hook_table;
