//! A device that puts its work off until someone waits, and checks what the kit promises. It has kernels on `i32`:
//! `add`, a product of matrices that are not transposed, and the custom calls `accumulate`, `fail` and `panic`.

use std::cell::RefCell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use tenon_kit::*;
use tenon_loader::{Client, Plugin};

pub const CAPACITY: usize = 1 << 20;

/// What the devices of one client have seen.
#[derive(Default)]
pub struct Record {
    pub asked: Mutex<Vec<Call>>,
    pub launches: AtomicUsize,
    pub transfers: AtomicUsize,
    pub live_blocks: AtomicUsize,
}

thread_local! {
    static OPENING: RefCell<Arc<Record>> = RefCell::default();
}

pub fn open() -> (Client, Arc<Record>) {
    let record = Arc::<Record>::default();
    OPENING.set(Arc::clone(&record));
    (open_with(&tenon_loader::ClientOptions::new()).unwrap(), record)
}

pub fn open_with(options: &tenon_loader::ClientOptions) -> tenon_loader::Result<Client> {
    // SAFETY: the kit's tables live for ever.
    unsafe { Plugin::from_table(function_table::<Strict>()) }.unwrap().client_with(options)
}

struct Cells {
    bytes: Mutex<Vec<u8>>,
    is_freed: AtomicBool,
}

impl Cells {
    fn get(&self) -> Vec<u8> {
        assert!(!self.is_freed.load(SeqCst), "a block was freed before its work");
        self.bytes.lock().unwrap().clone()
    }

    fn set(&self, bytes: &[u8]) {
        assert_eq!(self.get().len(), bytes.len());
        self.bytes.lock().unwrap().copy_from_slice(bytes);
    }

    fn numbers(&self) -> Vec<i32> {
        self.get().as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes)).collect()
    }
}

struct Block {
    cells: Arc<Cells>,
    device: usize,
    record: Arc<Record>,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.cells.is_freed.store(true, SeqCst);
        self.record.live_blocks.fetch_sub(1, SeqCst);
    }
}

struct Strict {
    id: usize,
    record: Arc<Record>,
    queue: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Strict {
    fn cells(&self, block: &Block) -> Arc<Cells> {
        assert_eq!(block.device, self.id, "a block of another device");
        Arc::clone(&block.cells)
    }
}

impl Device for Strict {
    const PLATFORM: &'static str = "strict";
    const OPTIONS: &'static [&'static str] = &["boards"];
    type Memory = Block;
    type Kernel = Call;

    fn open(options: &ClientOptions) -> Result<Vec<Self>> {
        let count = if let Some(&Value::Integer(count)) = options.get("boards") { count as usize } else { 2 };
        let record = OPENING.take();
        Ok((0..count).map(|id| Self { id, record: Arc::clone(&record), queue: Mutex::default() }).collect())
    }

    fn allocate(&self, bytes: usize) -> Result<Block> {
        assert!(bytes > 0);
        if bytes > CAPACITY {
            return Err(Error::new(ErrorCode::ResourceExhausted, "the board is full"));
        }
        self.record.live_blocks.fetch_add(1, SeqCst);
        let cells = Arc::new(Cells { bytes: Mutex::new(vec![0xCD; bytes]), is_freed: false.into() });
        Ok(Block { cells, device: self.id, record: Arc::clone(&self.record) })
    }

    fn write(&self, from: &[u8], to: &mut Block) -> Result<()> {
        self.record.transfers.fetch_add(1, SeqCst);
        let (from, to) = (from.to_vec(), self.cells(to));
        self.queue.lock().unwrap().push(Box::new(move || to.set(&from)));
        Ok(())
    }

    fn read(&self, from: &Block, to: &mut [u8]) -> Result<()> {
        self.record.transfers.fetch_add(1, SeqCst);
        self.synchronize()?;
        to.copy_from_slice(&self.cells(from).get());
        Ok(())
    }

    fn kernel(&self, call: &Call) -> Option<Call> {
        self.record.asked.lock().unwrap().push(call.clone());
        let is_known = match &call.operation {
            Operation::Binary(Binary::Add) => true,
            Operation::MatrixProduct { left_transposed: false, right_transposed: false, .. } => true,
            Operation::Custom { name, .. } => ["accumulate", "fail", "panic"].contains(&&**name),
            _ => false,
        };
        (is_known && call.results[0].element_type() == ElementType::I32).then(|| call.clone())
    }

    fn launch(&self, call: &Call, operands: &[&Block], results: &mut [&mut Block]) -> Result<()> {
        if let Operation::Custom { name, .. } = &call.operation {
            assert!(name != "panic", "the board caught fire");
            if name == "fail" {
                return Err(Error::new(ErrorCode::DataLoss, "a bit flipped"));
            }
        }
        self.record.launches.fetch_add(1, SeqCst);
        assert_eq!([operands.len(), results.len()], [call.operands.len(), call.results.len()]);
        let operands: Vec<_> = operands.iter().map(|block| self.cells(block)).collect();
        let (call, result) = (call.clone(), self.cells(results[0]));
        assert!(operands.iter().all(|operand| !Arc::ptr_eq(operand, &result)));
        self.queue.lock().unwrap().push(Box::new(move || {
            let [first, last] = [&operands[0], &operands[operands.len() - 1]].map(|cells| cells.numbers());
            let size = |operand: usize, dimension: usize| call.operands[operand].dimensions()[dimension] as usize;
            let element = |(at, old): (usize, i32)| match &call.operation {
                Operation::Custom { attributes, .. } => match attributes.get("times") {
                    Some(&Attribute::Integer(times)) => old + times as i32 * first[at],
                    other => panic!("times is {other:?}"),
                },
                Operation::MatrixProduct { .. } => {
                    let (rows, depth, columns) = (size(0, 1), size(0, 2), size(1, 2));
                    let (row, right) = (at / columns, &last[at / (rows * columns) * depth * columns..]);
                    (0..depth).map(|it| first[row * depth + it] * right[it * columns + at % columns]).sum()
                }
                _ => first[at] + last[at],
            };
            result.set(
                &result.numbers().into_iter().enumerate().map(element).flat_map(i32::to_le_bytes).collect::<Vec<_>>(),
            );
        }));
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.lock().unwrap().drain(..).for_each(|work| work());
        Ok(())
    }
}
