//! Uses the loader's whole surface, on the CPU plugin at `library`.

use std::path::Path;

use tenon_loader::*;

const SQUARE: &str = "func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
    %y = stablehlo.multiply %x, %x : tensor<2xi32>
    return %y : tensor<2xi32>
}";

pub fn main(library: &Path) -> Result<()> {
    let _: Vec<(String, std::path::PathBuf, Origin)> =
        discover().into_iter().map(|it: Candidate| (it.name, it.path, it.origin)).collect();
    let _: [fn() -> Result<Client>; 2] = [Client::open, || Client::open_with(&ClientOptions::new())];
    assert_eq!(Plugin::find("no such plugin").unwrap_err().code(), ErrorCode::NotFound);
    assert!(Plugin::load("./no/such.so").is_err_and(|error: Error| error.remedy().is_none()));

    let plugin = Plugin::find(library)?;
    assert!(plugin.api_version().0 == 0 && plugin.path().is_some() && plugin.extensions().contains(&Extension::TENON));
    assert!(matches!(plugin.attributes()?.get("stablehlo_minimum_version"), Some(Value::Integers(_))));
    let client = plugin.client_with(&ClientOptions::new().set("cpu_devices", 2).set("cpu_isa", "portable"))?;
    assert!(client.platform_name() == "tenon_cpu" && !client.platform_version().is_empty());
    assert_eq!(client.all_devices()?.len(), 2);
    stored(&client)?;
    devices(&client)?;
    ahead_of_time(&plugin, &client)
}

fn stored(client: &Client) -> Result<()> {
    let model: Executable = client.deserialize(include_bytes!("cpu.tenon"))?;
    let shapes = vec![Shape::new(ElementType::F32, &[4])];
    assert_eq!((&model.parameters()?, &model.outputs()?), (&shapes, &shapes));
    let x: TypedBuffer<f32> = client.upload(&[3.0, 1.0, 4.0, 2.0], &[4])?;
    let Execution { outputs, done, .. } = model.run_with(&[&x], &RunOptions::new().keep(0))?;
    done.wait()?;
    assert!(done.is_ready()? && !x.is_deleted()?);
    assert_eq!(outputs[0].to_vec::<f32>()?, [64.0, 8.0, 24.0, 96.0]);
    assert_eq!(model.run(&[&x])?.remove(0).typed::<f32>()?.dimensions(), [4]);
    assert!(x.is_deleted()?);
    Ok(())
}

fn devices(client: &Client) -> Result<()> {
    let second: Device = client.devices().remove(1);
    assert!(second.id() == 1 && second.kind() == "cpu" && second.colocated_cpu()?.id() == 1);
    let pinned: Memory = second.memories()?.into_iter().find(|memory| memory.kind() == "pinned_host").unwrap();
    let x: Buffer = client.default_device()?.wrap(vec![3, 4], &[2])?.copy_to_device(&second)?;
    assert_eq!(x.copy_to_memory(&pinned)?.to_bytes()?, [3i32, 4].map(i32::to_ne_bytes).concat());
    assert!(x.device()?.id() == 1 && x.memory()?.kind() == "device" && second.bytes_in_use()? >= 8);

    let options = RunOptions::new().device(&second).on_send(1, |_| Ok(())).on_receive(2, |bytes| bytes.fill(0));
    let anew = CompileOptions::new;
    for compile in [anew().device(&second), anew().device_id(1), anew().portable().set("inspect", false)] {
        assert_eq!(client.compile(SQUARE, &compile)?.run_with(&[&x], &options)?.outputs[0].to_vec::<i32>()?, [9, 16]);
    }
    assert_eq!(client.compile(SQUARE, &anew().replicas(2).partitions(1))?.planned_devices()?, (2, 1));
    Ok(())
}

fn ahead_of_time(plugin: &Plugin, client: &Client) -> Result<()> {
    let topology: Topology = plugin.topology("cpu")?;
    let compiled: Compiled = topology.compile(SQUARE, &CompileOptions::new())?;
    assert!(
        topology.device_kinds()? == ["cpu"] && compiled.name()? == "main" && compiled.cost()?.contains_key("flops")
    );
    assert!(!compiled.plan()?.is_empty() && compiled.fallbacks()?.is_empty() && compiled.gathers()?.is_empty());
    assert!(!compiled.fingerprint()?.is_empty() && !compiled.serialize()?.is_empty());

    let profile: Profile = plugin.profile()?;
    let x = client.upload_bytes(&[5i32, 6].map(i32::to_ne_bytes).concat(), &Shape::new(ElementType::I32, &[2]))?;
    assert_eq!(client.load(&compiled)?.run(&[&x])?[0].to_vec::<i32>()?, [25, 36]);
    assert!(!profile.stop()?.is_empty());
    Ok(())
}
